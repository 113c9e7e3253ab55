// Where a Runtime puts models, on fake GPUs that refuse to pass their memory.

#include <fstream>
#include <random>
#include <set>

#include "fake_gpu/fake_gpu.h"
#include "runtime/runtime.h"
#include "runtime/sizes.h"
#include "support/errors.h"
#include "support/model_bytes.h"

namespace tickwise {
namespace {

using ::testing::HasSubstr;

std::uint64_t sum_of(const MemoryPlan& plan) {
  return plan.weights + plan.kv_pool + plan.scratch + plan.tokenizer + plan.state_slots;
}

class Placing : public ::testing::Test {
 protected:
  static constexpr std::uint64_t kGpuBytes = 4 * kGiB;

  ModelOptions& model() { return options_.models.front(); }
  void use(std::string_view name) { model().source = test::tiny_model(name); }
  ModelInfo inspect() const { return Runtime(options_).inspect(0); }

  static void set_room(test::FakeGpu& gpu, std::uint64_t bytes) {
    gpu.info.free_bytes = gpu_reserve(kGpuBytes) + bytes;
  }

  // What the model takes of one large GPU with these layers on it, and the pool that layers must leave room for.
  std::uint64_t bytes_for(std::optional<int> layers) {
    EngineOptions options = options_;
    options.device = gpu_.info.id;
    options.models.resize(1);
    options.models[0].gpu_layers = layers;
    options.models[0].kv_tokens = 4096;
    options.models[0].state_slots = kFewStateSlots;
    set_room(gpu_, kGiB);
    return sum_of(Runtime(options).inspect(0).placement.at(1).memory);
  }

  test::FakeGpus gpus_;
  test::FakeGpu& gpu_ = gpus_.add(kGpuBytes);
  EngineOptions options_{
      .models = {{.source = test::tiny_model("tiny-llama")}}, .threads = 1, .memory = kGiB, .max_step_tokens = 32};
};

TEST_F(Placing, AModelThatFitsLeavesOnlyItsEmbeddingsOnTheHost) {
  Runtime runtime(options_);
  const ModelInfo planned = runtime.inspect(0);
  EXPECT_EQ(gpu_.allocated, 0U);
  LoadedModel model = runtime.load(0);
  for (const ModelInfo& info : {planned, model.info}) {
    ASSERT_EQ(info.placement.size(), 2U);
    const DevicePlan& gpu = info.placement[1];
    EXPECT_EQ(info.placement_reason, "Chose vulkan:0 (Fake GPU 0): it is the only GPU. All of it fits.");
    EXPECT_EQ(std::tuple(gpu.id, gpu.layers, gpu.output), std::tuple("vulkan:0", 2, true));
    EXPECT_EQ(sum_of(gpu.memory), gpu_.allocated);
    EXPECT_EQ(info.memory.weights, 512U * 64 * 2);
    EXPECT_EQ(info.memory.kv_pool, 0U);
    EXPECT_EQ(sum_of(info.memory), model.allotment.bytes);
    EXPECT_EQ(info.kv_tokens, 65536);
    EXPECT_EQ(info.kv_bytes_per_token * info.kv_tokens, gpu.memory.kv_pool);
  }
  runtime.unload(0, std::move(model));
  EXPECT_EQ(gpu_.allocated, 0U);
}

TEST_F(Placing, LayersThatDoNotFitGoToTheNextGpuOrStayOnTheCpu) {
  const std::uint64_t one_layer = bytes_for(1);
  set_room(gpu_, one_layer);
  const ModelInfo info = inspect();
  EXPECT_EQ(std::pair(info.placement.at(1).first_layer, info.placement.at(1).layers), std::pair(0, 1));
  EXPECT_EQ(std::pair(info.placement[0].first_layer, info.placement[0].layers), std::pair(1, 1));
  EXPECT_TRUE(info.placement[0].output);
  EXPECT_EQ(info.max_context, 4096);
  EXPECT_THAT(info.placement_reason, HasSubstr("1 of its 2 layers are placed there: no more fits with a KV cache"));

  gpus_.add(kGpuBytes);
  const DevicePlan second = inspect().placement.at(2);
  EXPECT_EQ(std::tuple(second.first_layer, second.layers, second.output), std::tuple(1, 1, true));
}

TEST_F(Placing, ExpertsStayOnTheHostBeforeAnyLayerDoes) {
  use("qwen3moe");
  set_room(gpu_, bytes_for({}) - 1);
  const ModelInfo info = inspect();
  const DevicePlan& gpu = info.placement.at(1);
  EXPECT_EQ(std::tuple(gpu.layers, gpu.expert_layers, gpu.output), std::tuple(2, 1, true));
  EXPECT_EQ(info.placement[0].expert_layers, 1);
  EXPECT_THAT(info.placement_reason, HasSubstr("with the routed experts of 1"));
}

TEST_F(Placing, GpuLayersIsMetOrRefused) {
  const auto layers_with = [&](int asked) {
    model().gpu_layers = asked;
    const ModelInfo info = inspect();
    return info.layers - info.placement[0].layers;
  };
  EXPECT_EQ(layers_with(0), 0);
  EXPECT_EQ(layers_with(1), 1);
  EXPECT_EQ(layers_with(99), 2);
  EXPECT_REFUSED(layers_with(-1), "--gpu-layers must be between 0");

  set_room(gpu_, bytes_for(1));
  EXPECT_EQ(layers_with(2), 2);
  EXPECT_LT(inspect().max_context, 4096);
  model().max_context = 4096;
  EXPECT_REFUSED(layers_with(2), "does not fit in GPU memory (--gpu-layers): 2 of its 2 layers would take");

  set_room(gpu_, kGiB);
  use("gemma4");
  EXPECT_EQ(layers_with(4), 1);
  EXPECT_THAT(inspect().placement_reason, HasSubstr("not 4, because layers that share keys and values stay together"));
  options_.device = "cpu";
  EXPECT_THAT(inspect().notes, ::testing::Contains(HasSubstr("--gpu-layers is not used")));
}

TEST_F(Placing, AutoFallsBackAndSaysWhyButANamedGpuNever) {
  const auto expect_cause = [&](const std::string& cause, const auto& arrange) {
    options_.device = "auto";
    arrange();
    const ModelInfo info = Runtime(options_).load(0).info;
    EXPECT_EQ(info.placement.size(), 1U);
    EXPECT_THAT(info.placement_reason, ::testing::AllOf(HasSubstr("The CPU is used in place of"), HasSubstr(cause)));
    options_.device = "vulkan";
    arrange();
    EXPECT_REFUSED(Runtime(options_).load(0), cause);
    EXPECT_EQ(gpu_.allocated, 0U);
  };
  expect_cause("vulkan:0 could not allocate", [&] { gpu_.fail_next_allocation = true; });
  expect_cause("vulkan:0 is lost", [&] { gpu_.lost = true; });
  expect_cause("more than the largest buffer", [&] { gpu_.most_pages = 4; });
  expect_cause("vulkan:0 (Fake GPU 0) has room for 1.00 KiB", [&] { set_room(gpu_, 1024); });
  expect_cause("vulkan:0 lacks an op", [&] { gpu_.unsupported = true; });
}

TEST_F(Placing, ThePoolAndTheSlotsKeepToTheLargestBuffer) {
  use("qwen35");
  gpu_.most_pages = 200;
  gpu_.most_state_slots = 7;
  const ModelInfo info = inspect();
  EXPECT_EQ(info.placement.at(1).layers, info.layers);
  EXPECT_EQ(info.max_context, 200 * kPageTokens);
  EXPECT_EQ(info.state_slots, 7);
}

TEST_F(Placing, AnIntegratedGpuCountsAgainstTheHostsBudget) {
  options_.memory = MemoryBudget(0, 1).reserve() + 4 * kMiB;
  EXPECT_EQ(inspect().kv_tokens, 65536);
  gpu_.info.type = GpuType::Integrated;
  const LoadedModel model = Runtime(options_).load(0);
  EXPECT_TRUE(model.info.placement.at(1).shares_host_memory);
  EXPECT_EQ(model.allotment.bytes, sum_of(model.info.memory) + gpu_.allocated);
  EXPECT_LE(model.allotment.bytes, 4 * kMiB);
}

TEST_F(Placing, ADraftModelGetsWhatItsTargetLeaves) {
  const std::uint64_t target = bytes_for({});
  model().draft = model().source;
  EXPECT_EQ(inspect().placement.at(1).draft_layers, 2);
  set_room(gpu_, target);
  const ModelInfo info = inspect();
  EXPECT_EQ(info.placement.at(1).layers, 2);
  EXPECT_EQ(info.placement[0].draft_layers, 2);
  EXPECT_THAT(info.placement_reason, HasSubstr("room for 0 of its draft model's 2 layers"));
}

TEST_F(Placing, ModelsThatLoadAtStartShareAGpu) {
  options_.device = "vulkan";
  set_room(gpu_, 2 * bytes_for(1));
  options_.models.push_back({.source = model().source, .alias = "second"});
  Runtime runtime(options_);
  const LoadedModel first = runtime.load(0);
  EXPECT_EQ(first.info.placement.at(1).layers, 1);
  EXPECT_EQ(runtime.load(1).info.placement.at(1).layers, 1);
}

TEST_F(Placing, UnloadingMakesRoomEvenIfTheDriverReportsNoUse) {
  gpu_.reports_use = false;
  set_room(gpu_, bytes_for({}));
  options_.models.push_back({.source = model().source, .alias = "second", .load_at_start = false});
  Runtime runtime(options_);
  LoadedModel first = runtime.load(0);
  EXPECT_EQ(runtime.inspect(1).placement.size(), 1U);
  runtime.unload(0, std::move(first));
  EXPECT_EQ(runtime.load(1).info.placement.at(1).layers, 2);
}

TEST_F(Placing, RandomModelsStayWithinEveryDevicesMemory) {
  constexpr const char* kModels[] = {"tiny-llama", "gemma3", "gemma4", "qwen35moe", "gpt-oss", "bert"};
  gpus_.add(kGpuBytes);
  std::mt19937 random(1);
  int split = 0;
  for (int round = 0; round < 16; ++round) {
    SCOPED_TRACE(round);
    for (test::FakeGpu& gpu : gpus_.gpus) set_room(gpu, random() % (3 * kMiB));
    options_.models.clear();
    for (const char* alias : {"first", "second"}) {
      options_.models.push_back({.source = test::tiny_model(kModels[random() % std::size(kModels)]), .alias = alias});
    }
    if (round % 3 == 0) model().draft = test::tiny_model("tiny-draft");
    Runtime runtime(options_);
    const LoadedModel models[] = {runtime.load(0), runtime.load(1)};
    for (const test::FakeGpu& gpu : gpus_.gpus) {
      std::uint64_t planned = 0;
      for (const LoadedModel& loaded : models) {
        for (const DevicePlan& plan : loaded.info.placement)
          planned += plan.id == gpu.info.id ? sum_of(plan.memory) : 0;
      }
      EXPECT_EQ(planned, gpu.allocated);
      EXPECT_LE(gpu.allocated + gpu_reserve(kGpuBytes), gpu.info.free_bytes);
    }
    for (const LoadedModel& loaded : models) {
      int layers = 0;
      for (const DevicePlan& plan : loaded.info.placement) layers += plan.layers;
      EXPECT_EQ(layers, loaded.info.layers);
      EXPECT_GE(loaded.info.max_context, loaded.network.is_encoder ? 300 : 4096);
      split += loaded.info.placement[0].layers % layers != 0;
    }
  }
  EXPECT_GT(split, 3);
}

TEST_F(Placing, SnapshotsOnDiskAreKeptApartByPlacementAndDriver) {
  const test::TempDir folder;
  options_.cache_dir = folder.path();
  const auto fingerprint = [&](int layers) {
    model().gpu_layers = layers;
    return Runtime(options_).load(0).fingerprint;
  };
  std::set<std::string> seen = {fingerprint(0), fingerprint(1), fingerprint(2)};
  set_room(gpu_, kGiB);
  EXPECT_TRUE(seen.contains(fingerprint(1)));
  gpus_.version = "fake 2";
  EXPECT_TRUE(seen.contains(fingerprint(0)));
  seen.insert(fingerprint(1));
  gpu_.info.name = "Another Card";
  seen.insert(fingerprint(1));
  EXPECT_EQ(seen.size(), 5U);
}

TEST_F(Placing, WeightsThatWereUploadedDoNotStayResident) {
  const test::ModelCopy copy("tiny-llama");
  model().source = copy.path();
  const LoadedModel loaded = Runtime(options_).load(0);
  ASSERT_GT(loaded.info.placement.at(1).memory.weights, 128U << 10);
  std::ifstream maps("/proc/self/smaps");
  std::string word;
  while (maps >> word && !word.ends_with(copy.path().filename().string() + "/model.safetensors")) continue;
  while (maps >> word && word != "Rss:") continue;
  int kibibytes = 0;
  ASSERT_TRUE(maps >> kibibytes);
  EXPECT_LE(kibibytes, 16);  // Its header, and norms between the matrices.
}

}  // namespace
}  // namespace tickwise
