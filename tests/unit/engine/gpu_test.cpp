#include <gmock/gmock.h>

#include "engine/device_report.h"
#include "fake_gpu/fake_gpu.h"
#include "harness.h"
#include "hold.h"
#include "support/errors.h"
#include "support/scrape.h"

namespace tickwise::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class OnGpu : public ::testing::Test {
 protected:
  OnGpu() {
    gpu_.cpu_kernels = true;
    options_.device = "vulkan";
    options_.models[0].kv_tokens = 8192;
  }

  telemetry::Telemetry& telemetry() const { return *options_.telemetry; }
  std::map<std::string, double> scrape() const {
    return parse_scrape(telemetry().metrics(telemetry::MetricsFormat::Text));
  }

  FakeGpus gpus_;
  FakeGpu& gpu_ = gpus_.add();
  EngineOptions options_ = observed(tiny_options());
};

void expect_lost(const Answer& answer) {
  ASSERT_EQ(answer.status(), Status::Unavailable);
  EXPECT_EQ(answer.final->error->code(), kDeviceLost);
  EXPECT_THAT(answer.final->error->what(), HasSubstr("vulkan:0"));
  EXPECT_THAT(answer.receipt().verdict, HasSubstr("GPU"));
}

TEST_F(OnGpu, EachStepIsOneDispatchAndItsWaitIsSync) {
  Engine engine(options_);
  const int warm_up = gpu_.stretches_run;
  const Receipt receipt = ask(engine, greedy(random_tokens(11, 0), 6)).receipt();
  ASSERT_EQ(gpu_.stretches_run - warm_up, 6);

  const auto series = scrape();
  EXPECT_EQ(series.at(R"(tickwise_dispatches_total{device="gpu"})"), 6);
  EXPECT_EQ(series.at(R"(tickwise_dispatches_total{device="cpu"})"), 0);
  EXPECT_EQ(number_at(telemetry().dispatches(), "/gpu_ratio"), 1);
  // The warm-up has had batches of one token, but none of 11.
  EXPECT_EQ(series.at(R"(tickwise_steps_total{model="tiny-llama",mode="eager"})"), 1);
  EXPECT_EQ(series.at(R"(tickwise_steps_total{model="tiny-llama",mode="graph"})"), 5);

  const double gpu_ms = 1000 * series.at(R"(tickwise_dispatch_seconds_sum{device="gpu"})");
  EXPECT_NEAR(1000 * series.at(R"(tickwise_op_seconds_total{op="graph",device="gpu"})"), gpu_ms, 1e-3);
  EXPECT_GT(receipt.engine_ms.sync, 0);
  EXPECT_LE(receipt.engine_ms.sync, FakeGpu::kSyncShare * gpu_ms + 1e-3);
  EXPECT_GE(receipt.engine_ms.backend + receipt.engine_ms.sync, gpu_ms - 1e-3);
  double sync_ms = 0;
  for (const json::value& step : telemetry().steps(0, 100)) sync_ms += number_at(step, "/sync_ms");
  EXPECT_NEAR(sync_ms, receipt.engine_ms.sync, 1e-6);
}

TEST_F(OnGpu, ASplitDividesTheWorkAndEachDeviceHasItsOwnRoof) {
  const auto operations_by_device = [&](int gpu_layers) {
    options_.telemetry = std::make_shared<telemetry::Telemetry>();
    options_.models[0].gpu_layers = gpu_layers;
    Engine engine(options_);
    ask(engine, greedy(random_tokens(11, 0), 6));
    const auto series = scrape();
    const auto of = [&](std::string_view device) {
      const auto found = series.find(fmt::format(R"(tickwise_op_operations_total{{op="mlp",device="{}"}})", device));
      return found == series.end() ? 0 : found->second;
    };
    return std::pair(of("cpu"), of("gpu"));
  };
  const auto [all, none] = operations_by_device(0);
  EXPECT_EQ(none, 0);
  EXPECT_EQ(number_at(telemetry().dispatches(), "/gpu_ratio"), 0);
  const auto [on_cpu, on_gpu] = operations_by_device(1);
  EXPECT_GT(std::min(on_cpu, on_gpu), 0);
  EXPECT_EQ(on_cpu + on_gpu, all);
  EXPECT_EQ(number_at(telemetry().dispatches(), "/gpu/dispatches"), 6);
  EXPECT_GE(number_at(telemetry().dispatches(), "/cpu/dispatches"), 6);

  const json::object stats = telemetry().stats(std::nullopt);
  int gpu_points = 0;
  for (const json::value& point : stats.at("roofline").at("ops").as_array()) {
    EXPECT_EQ(point.at("op") == "graph", point.at("device") == "gpu") << point;
    if (point.at("device") != "gpu") continue;
    ++gpu_points;
    EXPECT_DOUBLE_EQ(number_at(point, "/peak_ratio"),
                     std::max(number_at(point, "/bytes_per_second") / FakeGpu::kPeaks.bytes_per_second,
                              number_at(point, "/operations_per_second") / FakeGpu::kPeaks.operations_per_second));
    EXPECT_GT(number_at(point, "/peak_ratio"), 0);
  }
  EXPECT_EQ(gpu_points, 2);
}

TEST_F(OnGpu, TheWorkOfTwoGpusHasNoRoof) {
  DeviceReport report(telemetry());
  const ModelInfo model{.gpu_peak_bytes_per_second = 1, .gpu_peak_operations_per_second = 2};
  const std::vector<DevicePlan> plans = {{.id = "cuda:0", .memory = {.weights = 3}},
                                         {.id = "cuda:1", .memory = {.weights = 4}}};
  report.set_memory(std::span(plans).first(1));
  report.set_peaks(model);
  EXPECT_EQ(scrape().at(R"(tickwise_peak_bytes_per_second{device="gpu"})"), 1);
  report.set_memory(plans);
  report.set_peaks(model);
  EXPECT_EQ(scrape().at(R"(tickwise_memory_bytes{device="gpu",kind="weights"})"), 7);
  EXPECT_FALSE(scrape().contains(R"(tickwise_peak_bytes_per_second{device="gpu"})"));
}

TEST_F(OnGpu, MemoryFollowsTheLoadedModels) {
  const auto in_metrics = [&] {
    double bytes = 0;
    for (const auto& [name, value] : scrape()) {
      if (name.starts_with(R"(tickwise_memory_bytes{device="gpu")")) bytes += value;
    }
    return bytes;
  };
  Engine engine(options_);
  const Backends loaded = engine.backends();
  EXPECT_EQ(loaded.selected, "vulkan");
  EXPECT_THAT(loaded.available, ElementsAre("cpu", "vulkan"));
  const DeviceInfo& device = loaded.devices.at(1);
  EXPECT_EQ(std::tuple(device.id, device.type, device.gpu_type), std::tuple("vulkan:0", "gpu", "discrete"));
  EXPECT_GT(gpu_.allocated, 0);
  EXPECT_EQ(device.model_bytes, gpu_.allocated);
  EXPECT_EQ(device.free_bytes, gpu_.info.free_bytes - gpu_.allocated);
  EXPECT_EQ(in_metrics(), device.model_bytes);

  engine.unload("tiny-llama");
  const Backends empty = engine.backends();
  EXPECT_EQ(empty.selected, "cpu");
  EXPECT_EQ(empty.devices.at(1).model_bytes, 0);
  EXPECT_EQ(in_metrics(), 0);
}

TEST_F(OnGpu, AskingForTheCpuStartsNoDriver) {
  options_.device = "cpu";
  EXPECT_EQ(Engine(options_).backends().devices.size(), 1);
  EXPECT_EQ(probe_backends("cpu").selected, "cpu");
  EXPECT_EQ(gpus_.surveys, 0);
  EXPECT_EQ(probe_backends().selected, "vulkan");
}

TEST_F(OnGpu, ALossEndsEveryRequestAndRefusesTheRest) {
  options_.models.push_back({.source = fixture("models/bert")});
  options_.models.push_back({.source = fixture("models/qwen2"), .load_at_start = false});
  Engine engine(options_);
  std::vector<std::unique_ptr<Generation>> in_flight;
  in_flight.push_back(engine.submit(endless("tiny-llama")));
  {
    const Hold hold(engine, "tiny-llama");
    in_flight.push_back(engine.submit(endless("tiny-llama")));
    EmbeddingRequest embedding;
    embedding.model = "bert";
    embedding.inputs = {std::string("a text")};
    in_flight.push_back(engine.embed(embedding));
    EXPECT_FALSE(telemetry().device_lost());
    gpu_.lost = true;
  }
  for (const auto& generation : in_flight) expect_lost(read_all(*generation));
  EXPECT_THAT(telemetry().device_lost().value_or(""), HasSubstr("vulkan:0"));

  gpu_.lost = false;
  const Error error = refusal(engine, endless("tiny-llama"));
  EXPECT_EQ(std::tuple(error.status(), error.code()), std::tuple(Status::Unavailable, kDeviceLost));
  EXPECT_EQ(telemetry().requests(std::nullopt, 1).at(0).verdict, "refused: a GPU has been lost");
  EXPECT_REFUSED(engine.load("qwen2"), "vulkan:0");
  expect_all_pages_back(engine.stats());
  engine.unload("tiny-llama");
}

TEST_F(OnGpu, ALossWhileAModelLoadsEndsTheOthersRequests) {
  options_.models.push_back({.source = fixture("models/qwen2"), .load_at_start = false});
  Engine engine(options_);
  const auto generation = engine.submit(endless("tiny-llama"));
  // Paused for its reader, it takes no step that could find the loss.
  wait_until([&] { return telemetry().request(std::nullopt, generation->id())->paused_ms > 0; });
  gpu_.lost = true;
  EXPECT_REFUSED(engine.load("qwen2"), "vulkan:0");
  EXPECT_TRUE(telemetry().device_lost());
  expect_lost(read_all(*generation));
}

// A small pool makes the steps copy, save and restore pages and states as well.
TEST_F(OnGpu, ALossInAnyStepLeavesEachRequestOneFinal) {
  for (const char* family : {"tiny-llama", "qwen35"}) {
    for (const int steps : {0, 1, 2, 5, 11}) {
      SCOPED_TRACE(fmt::format("{} after {} steps", family, steps));
      EngineOptions options = tiny_options(family);
      options.models[0].max_context = 64;
      options.models[0].kv_tokens = 96;
      options.models[0].gpu_layers = steps % 2 == 0 ? std::nullopt : std::optional(1);
      gpu_.lost = false;
      Simulation engine(options);
      std::vector<std::unique_ptr<Generation>> generations(4);
      for (int seed = 0; auto& generation : generations) {
        generation = engine.submit(greedy(joined(random_tokens(20, 9), random_tokens(8, ++seed)), 20));
      }
      for (int step = 0; step < steps; ++step) engine.step();
      gpu_.lost = true;
      for (const Answer& answer : engine.finish(generations)) expect_lost(answer);
      expect_lost(engine.ask(greedy(random_tokens(3, 0), 1)));
      expect_all_pages_back(engine.stats());
    }
  }
}

TEST_F(OnGpu, AFailedAllocationEndsItsBatchAndTheEngineGoesOn) {
  Engine engine(options_);
  const Request request = greedy(random_tokens(11, 0), 4);
  gpu_.fail_next_run = true;
  const Answer failed = ask(engine, request);
  ASSERT_EQ(failed.status(), Status::Unavailable);
  EXPECT_EQ(failed.final->error->code(), kDeviceOutOfMemory);
  EXPECT_THAT(failed.receipt().verdict, StartsWith("stopped as a GPU ran out of memory"));
  EXPECT_GT(failed.receipt().engine_ms.backend, 0);
  EXPECT_FALSE(telemetry().device_lost());
  expect_same({ask(engine, request)}, alone({request}, options_));
}

}  // namespace
}  // namespace tickwise::test
