#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "base/json.h"
#include "telemetry/documents.h"
#include "telemetry/flight_recorder.h"
#include "telemetry/json_text.h"
#include "telemetry/times.h"

namespace tickwise::telemetry {
namespace {

constexpr int kEngineProcess = 1;
constexpr int kRequestsProcess = 2;

// Times are whole microseconds, so that no rounding lets a slice stick out of its parent.
using Microseconds = std::int64_t;

Microseconds microseconds(double seconds) {
  return std::isfinite(seconds) && seconds > 0 ? std::llround(seconds * 1e6) : 0;
}

struct Track {
  int process = kEngineProcess;
  int thread = 1;
  Microseconds free_from = std::numeric_limits<Microseconds>::min();
};

class TraceWriter {
 public:
  explicit TraceWriter(const TraceWindow& window) : window_(window) {
    text_ = R"({"displayTimeUnit":"ms","traceEvents":[)";
    add_name("process_name", {kEngineProcess}, "engine");
    add_name("thread_name", {kEngineProcess}, "steps");
    add_name("process_name", {kRequestsProcess}, "requests");
  }

  bool shows(Clock::time_point start, double seconds = 0) const {
    return seconds_between(start, window_.now) - seconds <= window_.seconds;
  }

  // Takes them sorted by start, and before the steps.
  void add_request_slice(const RequestSlice& slice) {
    const Track fresh{kRequestsProcess, static_cast<int>(requests_.size()) + 1};
    const auto [entry, is_new] = requests_.try_emplace(slice.request.bits, slice.request, fresh);
    Track& track = entry->second.second;
    if (is_new) add_name("thread_name", track, slice.request.id());
    std::string name(name_of(slice.phase));
    std::string arguments = "{}";
    if (slice.phase == Phase::Queue || slice.reason != WaitReason::Step) {
      name += fmt::format(": {}", name_of(slice.reason));
      arguments = fmt::format(R"({{"waiting":"{}"}})", name_of(slice.reason));
    }
    add_outer_slice(track, name, "request", at(slice.start), at(slice.end), arguments);
  }

  void add_step(std::uint64_t index, const StepRecord& step) {
    json::object arguments = step_json(index, step, window_.origin);
    arguments.erase("stages_ms");
    if (const auto found = requests_.find(step.largest_prefill); found != requests_.end()) {
      arguments["largest_prefill"] = found->second.first.id();
    }
    const TokenCounts& tokens = step.tokens;
    const char* name = tokens.total() == 0               ? "cache"
                       : tokens.prefill == 0             ? "decode"
                       : tokens.prefill < tokens.total() ? "prefill+decode"
                                                         : "prefill";
    const Microseconds start = at(step.start);
    Microseconds time = add_outer_slice(steps_, name, "step", start, start + microseconds(step.seconds),
                                        json_text(std::move(arguments)));
    for (const Stage stage : PerStage<int>::keys()) {
      const Microseconds end = std::min(time + microseconds(step.stage_seconds[stage]), steps_.free_from);
      if (end > time) add_slice(steps_, name_of(stage), "stage", time, end, "{}");
      time = end;
    }
    fmt::format_to(out(), R"({{"name":{},"ph":"C","pid":{},"tid":1,"ts":{},"args":{{"in_use":{},"cached":{}}}}},)",
                   json_text(json::value(fmt::format("kv_blocks {}", model_name(step)))), kEngineProcess,
                   steps_.free_from, step.pages.in_use, step.pages.cached);
  }

  void add_running_step(const RunningStep& step) {
    add_outer_slice(steps_, "running", "step", at(step.start), at(window_.now),
                    json_text(json::object{{"predicted_ms", step.predicted_seconds * 1000}}));
  }

  std::string finish() {
    text_.back() = ']';
    text_ += '}';
    return std::move(text_);
  }

 private:
  std::back_insert_iterator<std::string> out() { return std::back_inserter(text_); }
  Microseconds at(Clock::time_point time) const { return microseconds_between(window_.origin, time); }

  void add_name(std::string_view kind, const Track& track, std::string_view name) {
    fmt::format_to(out(), R"({{"name":"{}","ph":"M","pid":{},"tid":{},"ts":0,"args":{{"name":"{}"}}}},)", kind,
                   track.process, track.thread, name);
  }

  void add_slice(const Track& track, std::string_view name, std::string_view category, Microseconds start,
                 Microseconds end, std::string_view arguments) {
    fmt::format_to(out(), R"({{"name":"{}","cat":"{}","ph":"X","pid":{},"tid":{},"ts":{},"dur":{},"args":{}}},)", name,
                   category, track.process, track.thread, start, end - start, arguments);
  }

  // Cuts off what would overlap the slice before it. Returns where it starts.
  Microseconds add_outer_slice(Track& track, std::string_view name, std::string_view category, Microseconds start,
                               Microseconds end, std::string_view arguments) {
    start = std::max(start, track.free_from);
    track.free_from = std::max(start, end);
    add_slice(track, name, category, start, track.free_from, arguments);
    return start;
  }

  const TraceWindow window_;
  std::string text_;
  Track steps_;
  std::map<std::uint64_t, std::pair<RequestKey, Track>> requests_;
};

}  // namespace

std::string chrome_trace(const FlightRecorder& recorder, const std::vector<RequestSlice>& open_slices,
                         const TraceWindow& window) {
  TraceWriter writer(window);
  // Copied first and written after, so that the engine does not overwrite the oldest meanwhile.
  std::vector<std::pair<std::uint64_t, StepRecord>> steps;
  recorder.steps.visit_newest_first([&](std::uint64_t index, const StepRecord& step) {
    if (!writer.shows(step.start, step.seconds)) return false;
    steps.emplace_back(index, step);
    return true;
  });
  const RunningStep running = recorder.running_step.load();
  std::vector<RequestSlice> slices;
  recorder.slices.visit_newest_first([&](std::uint64_t /*index*/, const RequestSlice& slice) {
    if (writer.shows(slice.end)) slices.push_back(slice);
    return true;
  });
  slices.insert(slices.end(), open_slices.begin(), open_slices.end());
  std::ranges::sort(slices, {}, [](const RequestSlice& slice) { return std::pair(slice.start, slice.end); });

  for (const RequestSlice& slice : slices) writer.add_request_slice(slice);
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) writer.add_step(step->first, step->second);
  if (running.running) writer.add_running_step(running);
  return writer.finish();
}

}  // namespace tickwise::telemetry
