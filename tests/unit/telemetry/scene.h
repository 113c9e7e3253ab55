#pragma once

#include <gmock/gmock.h>

#include <string>

#include "support/scrape.h"
#include "telemetry/telemetry.h"

namespace tickwise::telemetry {

// A Telemetry with one model, "m", and a clock that the test sets.
struct Scene {
  explicit Scene(TelemetryOptions options = {}) : telemetry(std::move(options)) {
    telemetry.set_cache_mode(CacheMode::Live);
  }

  Clock::time_point at(double ms) const {
    return origin + std::chrono::round<Clock::duration>(std::chrono::duration<double, std::milli>(ms));
  }

  std::shared_ptr<Timeline> begin(std::string_view caller = "", std::string_view traceparent = "") {
    auto timeline = telemetry.begin({RequestType::Chat, origin, traceparent});
    timeline->set_caller(caller);
    timeline->set_model("m");
    return timeline;
  }

  StepRecord step(double start_ms, double ms, TokenCounts tokens) const {
    StepRecord record{.model = model, .start = at(start_ms), .seconds = ms / 1000, .predicted_seconds = ms / 1000};
    record.tokens = tokens;
    record.backend_seconds = record.stage_seconds[Stage::Model] = 0.9 * record.seconds;
    return record;
  }

  // A request of 200 ms: 100 prompt tokens of which 64 are cached, and tokens at 100, 110, 190 and 190 ms.
  std::shared_ptr<Timeline> serve(std::string_view caller = "", std::string_view traceparent = "") {
    auto timeline = begin(caller, traceparent);
    timeline->enter(Phase::Template, at(1));
    timeline->enter(Phase::Tokenize, at(3));
    timeline->set_input_tokens(100);
    timeline->enter(Phase::Queue, at(6));
    timeline->wait(WaitReason::KvMemory, at(10));
    timeline->enter(Phase::Cache, at(58));
    timeline->set_cache({48, 24, CacheMiss{MissReason::Diverged, 70}});
    timeline->set_cache({64, 32});
    timeline->enter(Phase::Prefill, at(60));
    timeline->add_step(step(60, 40, {.prefill = 36, .decode = 4}), {.prefill = 36});
    timeline->add_tokens(0, 1, at(100));
    StepRecord alone = step(100, 10, {.decode = 1});
    alone.latency_target = 0.05;
    alone.sync_seconds = 0.0005;
    timeline->add_step(alone, {.decode = 1});
    timeline->add_tokens(0, 1, at(110));
    timeline->add_step(step(110, 80, {.prefill = 38, .decode = 1, .draft = 1}), {.decode = 1, .draft = 1});
    timeline->add_tokens(0, 2, at(190));
    timeline->set_progress({.drafted_tokens = 3, .accepted_tokens = 1});
    timeline->enter(Phase::Respond, at(190));
    timeline->add_detokenize(0.002);
    timeline->add_finish_reason("length");
    timeline->finish(Status::Ok, "", at(200));
    return timeline;
  }

  std::map<std::string, double> scrape() const { return parse_scrape(telemetry.metrics(MetricsFormat::Text)); }

  Telemetry telemetry;
  ModelMetrics* model = telemetry.add_model("m");
  Clock::time_point origin = Clock::now();
};

inline constexpr std::string_view kTraceparent = "00-0123456789abcdef0011223344556677-00000000000000aa-01";

}  // namespace tickwise::telemetry
