#include <benchmark/benchmark.h>

#include <random>

#include "telemetry/telemetry.h"

// What the telemetry costs: recording one step, and one scrape.
namespace tickwise::telemetry {
namespace {

// An engine that decodes for `streams` requests, without the computing.
class Decoding {
 public:
  explicit Decoding(std::int64_t streams) {
    for (std::int64_t index = 0; index < streams; ++index) timelines_.push_back(admit());
  }

  // All that the engine tells the telemetry about one step.
  void record_step() {
    const double seconds = step_seconds_(random_);
    StepRecord step{.model = model_, .start = now_, .seconds = seconds, .predicted_seconds = seconds};
    now_ += std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
    step.tokens.decode = step.sequences = static_cast<int>(timelines_.size());
    step.stage_seconds.values.fill(seconds / step.stage_seconds.kSize);
    step.ops[Device::Cpu].values.fill({seconds, 1e6, 1e6});
    telemetry.record_dispatch(Device::Cpu, seconds);
    telemetry.step_started(seconds);
    for (const auto& timeline : timelines_) {
      timeline->add_step(step, {.decode = 1});
      timeline->add_tokens(0, 1, now_);
      timeline->set_progress({});
    }
    telemetry.record_step(step);
    telemetry.step_ended();
  }

  // Spreads requests and steps over many buckets, each with an exemplar, as days of serving would.
  void age() {
    step_seconds_ = std::lognormal_distribution<double>(-5, 2);
    for (int request = 0; request < 2000; ++request) {
      timelines_.front() = admit();
      for (int step = 0; step < 5; ++step) record_step();
      timelines_.front()->finish(Status::Ok, "", now_);
    }
  }

  Telemetry telemetry;

 private:
  std::shared_ptr<Timeline> admit() {
    auto timeline =
        telemetry.begin({RequestType::Chat, now_, "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"});
    timeline->set_model("model");
    for (const Phase phase : {Phase::Template, Phase::Tokenize, Phase::Queue, Phase::Cache, Phase::Prefill}) {
      now_ += std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(step_seconds_(random_)));
      timeline->enter(phase, now_);
    }
    return timeline;
  }

  ModelMetrics* model_ = telemetry.add_model("model");
  std::vector<std::shared_ptr<Timeline>> timelines_;
  Clock::time_point now_ = Clock::now();
  std::mt19937 random_{1};
  std::lognormal_distribution<double> step_seconds_{-5, 0.2};
};

void record_step(benchmark::State& state) {
  Decoding engine(state.range(0));
  for ([[maybe_unused]] const auto iteration : state) engine.record_step();
}
BENCHMARK(record_step)->ArgName("streams")->Arg(1)->Arg(16)->Unit(benchmark::kMicrosecond);

// A real step reads the model's weights, which pushes the telemetry out of the processor's caches.
void record_step_with_cold_caches(benchmark::State& state) {
  Decoding engine(state.range(0));
  std::vector<char> weights(std::size_t{128} << 20);
  for ([[maybe_unused]] const auto iteration : state) {
    state.PauseTiming();
    for (std::size_t line = 0; line < weights.size(); line += 64) ++weights[line];
    benchmark::DoNotOptimize(weights.data());
    state.ResumeTiming();
    engine.record_step();
  }
}
BENCHMARK(record_step_with_cold_caches)
    ->ArgName("streams")
    ->Arg(1)
    ->Arg(16)
    ->Iterations(100)
    ->Unit(benchmark::kMicrosecond);

void scrape(benchmark::State& state, MetricsFormat format) {
  Decoding engine(1);
  engine.age();
  for ([[maybe_unused]] const auto iteration : state) benchmark::DoNotOptimize(engine.telemetry.metrics(format));
  state.counters["bytes"] = static_cast<double>(engine.telemetry.metrics(format).size());
}
BENCHMARK_CAPTURE(scrape, text, MetricsFormat::Text)->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(scrape, openmetrics, MetricsFormat::OpenMetrics)->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(scrape, protobuf, MetricsFormat::Protobuf)->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace tickwise::telemetry
