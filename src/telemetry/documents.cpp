#include "telemetry/documents.h"

#include "base/ids.h"
#include "base/json.h"
#include "base/utf8.h"
#include "telemetry/json_text.h"
#include "telemetry/metrics.h"
#include "telemetry/request_book.h"
#include "telemetry/sketch.h"
#include "telemetry/times.h"

namespace tickwise::telemetry {
namespace {

constexpr std::chrono::seconds kRecentWindow{60};

// Adds one figure up over all models.
class Totals {
 public:
  explicit Totals(const Metrics& metrics) : models_(metrics.models()) { models_.push_back(&metrics.no_model); }

  template <class Pick>
  std::int64_t operator()(const Pick& pick) const {
    std::int64_t sum = 0;
    for (const ModelMetrics* model : models_) sum += std::invoke(pick, *model);
    return sum;
  }

  template <class Table>
  std::int64_t operator()(Table ModelMetrics::*table, typename Table::Key key) const {
    return (*this)([&](const ModelMetrics& model) { return (model.*table)[key].load(); });
  }

  PageUsage pages() const {
    PageUsage sum;
    for (const ModelMetrics* model : models_) {
      const PageUsage pages = model->pages.load();
      sum = {sum.free + pages.free, sum.in_use + pages.in_use, sum.cached + pages.cached};
    }
    return sum;
  }

 private:
  std::vector<const ModelMetrics*> models_;
};

json::object pages_json(const PageUsage& pages) {
  return {{"free", pages.free}, {"in_use", pages.in_use}, {"cached", pages.cached}};
}

json::object outcomes_json(const Totals& total) {
  json::object outcomes;
  for (const Status outcome : PerOutcome<int>::keys()) {
    outcomes[status_name(outcome)] = total([&](const ModelMetrics& model) {
      std::int64_t sum = 0;
      for (const auto& of_type : model.requests.values) sum += of_type[outcome];
      return sum;
    });
  }
  return outcomes;
}

json::object tokens_json(const Totals& total) {
  // Read before the input, which is counted first, so that the difference is never negative.
  const std::int64_t cached = total(&ModelMetrics::cached_tokens, CacheSource::Live) +
                              total(&ModelMetrics::cached_tokens, CacheSource::Snapshot);
  const std::int64_t input = total(&ModelMetrics::prompt_tokens);
  return {{"input", input},
          {"cached", cached},
          {"prefill", input - cached},
          {"generated", total(&ModelMetrics::generated_tokens)},
          {"recomputed", total(&ModelMetrics::recomputed_tokens)},
          {"drafted", total(&ModelMetrics::drafted_tokens)},
          {"accepted", total(&ModelMetrics::accepted_tokens)},
          {"computed", total(&ModelMetrics::computed_tokens)}};
}

json::object cache_json(const Totals& total, CacheMode mode) {
  json::object hits;
  json::object tokens;
  json::object misses;
  for (const CacheSource source : {CacheSource::Live, CacheSource::Snapshot}) {
    hits[name_of(source)] = total(&ModelMetrics::cache_hits, source);
    tokens[name_of(source)] = total(&ModelMetrics::cached_tokens, source);
  }
  for (const MissReason reason : PerMiss<int>::keys()) {
    misses[name_of(reason)] = total(&ModelMetrics::cache_misses, reason);
  }
  return {{"mode", name_of(mode)},
          {"hits", std::move(hits)},
          {"tokens", std::move(tokens)},
          {"misses", std::move(misses)},
          {"evicted_blocks", total(&ModelMetrics::evicted_pages)}};
}

json::object percentiles_json(const RecentValues& seconds, Clock::time_point now) {
  const std::vector<double> sorted = seconds.sorted_since(now - kRecentWindow);
  const auto ms = [&](double quantile) {
    return sorted.empty() ? json::value() : json::value(sorted[nearest_rank(quantile, sorted.size()) - 1] * 1000);
  };
  return {{"count", sorted.size()}, {"p50", ms(0.5)}, {"p95", ms(0.95)}, {"p99", ms(0.99)}};
}

// A GPU's ops are timed only together, so its one point has the work of them all.
OpWork work_of(OpKind op, const PerOp<OpTotals>& ops) {
  OpWork work = ops[op].load();
  if (op != OpKind::Graph) return work;
  for (const OpTotals& part : ops.values) {
    work.operations += part.operations;
    work.bytes += part.bytes;
  }
  return work;
}

json::object op_json(OpKind op, Device device, bool prefill, const DeviceMetrics& totals) {
  const OpWork work = work_of(op, totals.ops[prefill]);
  json::object point{
      {"op", name_of(op)},
      {"device", name_of(device)},
      {"steps", prefill ? "prefill" : "decode"},
      {"seconds", work.seconds},
      {"operations", work.operations},
      {"bytes", work.bytes},
      {"operations_per_byte", work.bytes > 0 ? json::value(work.operations / work.bytes) : json::value()},
      {"operations_per_second", work.operations / work.seconds},
      {"bytes_per_second", work.bytes / work.seconds},
      {"bound", nullptr},
      {"peak_ratio", nullptr}};
  if (totals.peak_bytes > 0 && totals.peak_operations > 0) {
    const double of_memory = work.bytes / work.seconds / totals.peak_bytes;
    const double of_compute = work.operations / work.seconds / totals.peak_operations;
    point["bound"] = of_memory >= of_compute ? "memory" : "compute";
    point["peak_ratio"] = std::max(of_memory, of_compute);
  }
  return point;
}

json::object device_json(const DeviceInfo& device) {
  const auto bytes = [](std::optional<std::uint64_t> count) { return count ? json::value(*count) : json::value(); };
  return {{"id", device.id},
          {"name", repair_utf8(device.name)},
          {"type", device.type},
          {"gpu_type", device.gpu_type.empty() ? json::value() : json::value(device.gpu_type)},
          {"total_bytes", bytes(device.total_bytes)},
          {"free_bytes", bytes(device.free_bytes)},
          {"model_bytes", device.model_bytes}};
}

}  // namespace

json::object engine_json(const Metrics& metrics, const RequestBook& requests, Clock::time_point now) {
  const Totals total(metrics);
  const TimeTotals times = requests.times();
  json::object states;
  for (const RequestState state : metrics.requests_by_state.keys()) states[name_of(state)] = metrics.in_flight(state);
  return {{"requests", std::move(states)},
          {"outcomes", outcomes_json(total)},
          {"tokens", tokens_json(total)},
          {"cache", cache_json(total, metrics.cache_mode)},
          {"kv_blocks", pages_json(total.pages())},
          {"steps", total([](const ModelMetrics& model) { return model.steps[0] + model.steps[1]; })},
          {"preemptions", total(&ModelMetrics::preemptions)},
          {"prefill_ms", times.prefill_ms},
          {"decode_ms", times.decode_ms},
          {"backend_ms", times.backend_ms},
          {"sync_ms", times.sync_ms},
          {"overhead_ms", times.overhead_ms},
          {"prefill_tokens_per_second", or_null(times.prefill.per_second())},
          {"decode_tokens_per_second", or_null(times.decode.per_second())},
          {"e2e_tokens_per_second", or_null(times.e2e.per_second())},
          {"recent", json::object{{"window_seconds", static_cast<double>(kRecentWindow.count())},
                                  {"ttft_ms", percentiles_json(metrics.recent_first_tokens, now)},
                                  {"itl_ms", percentiles_json(metrics.recent_token_gaps, now)},
                                  {"e2e_ms", percentiles_json(metrics.recent_durations, now)}}}};
}

json::array usage_json(const RequestBook& requests, std::optional<std::string_view> caller) {
  json::array all;
  for (const auto& [name, usage] : requests.usage(caller)) {
    all.push_back(json::object{{"caller", name.empty() ? json::value() : json::value(name)},
                               {"requests", usage.requests},
                               {"errors", usage.errors},
                               {"input_tokens", usage.input_tokens},
                               {"cached_tokens", usage.cached_tokens},
                               {"output_tokens", usage.output_tokens}});
  }
  return all;
}

json::object roofline_json(const Metrics& metrics) {
  json::array peaks;
  json::array ops;
  for (const Device device : PerDevice<int>::keys()) {
    const DeviceMetrics& totals = metrics.devices[device];
    if (totals.peak_bytes > 0 && totals.peak_operations > 0) {
      peaks.push_back(json::object{{"device", name_of(device)},
                                   {"bytes_per_second", totals.peak_bytes.load()},
                                   {"operations_per_second", totals.peak_operations.load()}});
    }
    for (const OpKind op : PerOp<int>::keys()) {
      for (const bool prefill : {true, false}) {
        if (totals.ops[prefill][op].seconds > 0) ops.push_back(op_json(op, device, prefill, totals));
      }
    }
  }
  return {{"peaks", std::move(peaks)}, {"ops", std::move(ops)}};
}

json::object backend_json(const Backends& backends) {
  json::array devices;
  for (const DeviceInfo& device : backends.devices) devices.emplace_back(device_json(device));
  return {{"selected", backends.selected},
          {"reason", repair_utf8(backends.reason)},
          {"available", json::array(backends.available.begin(), backends.available.end())},
          {"devices", std::move(devices)}};
}

json::array pools_json(const Metrics& metrics) {
  json::array pools;
  for (const ModelMetrics* model : metrics.models()) {
    const PoolPicture picture = model->picture.load();
    if (picture.pages == 0) continue;
    const auto cells = [&](const auto& counts) {
      return json::array(counts.begin(), counts.begin() + picture.cells());
    };
    pools.push_back(json::object{{"model", model->name},
                                 {"pages", picture.pages},
                                 {"page_tokens", kPageTokens},
                                 {"pages_per_cell", picture.pages_per_cell},
                                 {"in_use", cells(picture.in_use)},
                                 {"cached", cells(picture.cached)}});
  }
  return pools;
}

std::string_view model_name(const StepRecord& step) {
  return step.model != nullptr ? std::string_view(step.model->name) : "";
}

json::object step_json(std::uint64_t index, const StepRecord& step, Clock::time_point origin) {
  json::object waiting;
  for (const WaitReason reason : step.waiting.keys()) {
    if (step.waiting[reason] > 0) waiting[name_of(reason)] = step.waiting[reason];
  }
  json::object devices;
  for (const Device device : step.dispatches.keys()) {
    const auto [count, seconds] = step.dispatches[device];
    if (count > 0) devices[name_of(device)] = json::object{{"dispatches", count}, {"ms", seconds * 1000.0}};
  }
  return {
      {"index", index},
      {"model", model_name(step)},
      {"at_seconds", seconds_between(origin, step.start)},
      {"ms", step.seconds * 1000},
      {"predicted_ms", step.predicted_seconds * 1000},
      {"sequences", step.sequences},
      {"tokens",
       json::object{{"prefill", step.tokens.prefill}, {"decode", step.tokens.decode}, {"draft", step.tokens.draft}}},
      {"generated_tokens", step.generated_tokens},
      {"accepted_tokens", step.accepted_tokens},
      {"stages_ms", by_name(step.stage_seconds, 1000)},
      {"mode", step.graph ? "graph" : "eager"},
      {"devices", std::move(devices)},
      {"sync_ms", step.sync_seconds * 1000},
      {"waiting", std::move(waiting)},
      {"kv_blocks", pages_json(step.pages)}};
}

}  // namespace tickwise::telemetry
