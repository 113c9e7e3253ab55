// What the back end promises beside its numbers: reuse of graphs, memory, and failures.
#include <gtest/gtest.h>

#include <cmath>
#include <system_error>

#include "backends/ggml/graph_cache.h"
#include "backends/ggml/lowering.h"
#include "backends/ggml/memory_plan.h"
#include "backends/logit_checks.h"
#include "backends/mixture_program.h"
#include "backends/reference/reference_backend.h"
#include "backends/state_program.h"
#include "ggml/conformance.h"
#include "support/errors.h"

namespace tickwise {
namespace {

using testing::HasSubstr;

Part device_part_of(const Program& program) {
  std::vector<int> devices(program.ops.size(), 1);
  devices.front() = kHost;
  return part_of(program, devices, 1);
}

template <class Action>
Error thrown_by(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  return {Status::Ok, "nothing was thrown"};
}

class DeviceBackend : public testing::TestWithParam<std::string> {
 protected:
  GpuFootprint footprint(const Program& program, const BackendOptions& options) const {
    return linked_gpu_driver().footprint(gpu_, device_part_of(program), options);
  }

  GpuInfo gpu_ = test::test_gpu(GetParam());
  test::RandomWeights random_{3};
  BackendOptions options_ = test::kServingOptions;
};

TEST_P(DeviceBackend, BuildsAGraphOnlyForANewShape) {
  const Program program = test::random_program(random_, {});
  test::Twins twins(gpu_, program, options_);
  test::Feed first{{3, 1}, 0, program.vocabulary()};
  test::Feed second{{0, 2}, 1, program.vocabulary()};
  const auto replays = [&](const Batch& batch) {
    twins.run(batch);
    return twins.device().gpu_report()->replayed;
  };
  EXPECT_FALSE(replays({first.next(17, 1)}));
  EXPECT_FALSE(replays({first.next(1, 1)}));
  EXPECT_TRUE(replays({second.next(18, 1)}));
  EXPECT_TRUE(replays({second.next(1, 1)}));
  EXPECT_FALSE(replays({first.next(1, 1), second.next(8, 8)}));
  EXPECT_TRUE(replays({second.next(8, 8), first.next(1, 1)}));
  EXPECT_TRUE(replays({first.next(1, 1)}));
  twins.expect_agreement(test::kFloatError);
}

// Lowers a program by hand, to look at its graphs.
struct Lowered {
  Lowered(const GpuInfo& gpu, const Program& program, const BackendOptions& options)
      : part(device_part_of(program)),
        stream(ggml::find_device(gpu)),
        owner(stream.device(), part, options),
        plan(ggml::plan_memory(owner)) {}

  std::unique_ptr<ggml::Graph> graph(const Batch& batch) {
    return ggml::lower_stretch(owner, part.stretches.front(), {owner.rules, batch, SlotRanges({})});
  }

  Part part;
  ggml::Stream stream;
  ggml::DevicePart owner;
  ggml::MemoryPlan plan;
};

TEST_P(DeviceBackend, WritesWithSetRowsAndReadsThroughRowsWhereItCan) {
  Lowered lowered(gpu_, test::random_program(random_, {.head_size = 64}), options_);
  const Token token = 0;
  const auto graph = lowered.graph({{{&token, 1}, 0, 1}});
  int writes = 0;
  int by_rows = 0;
  int gathered = 0;
  for (int index = 0; index < ggml_graph_n_nodes(graph->nodes()); ++index) {
    const ggml_tensor* node = ggml_graph_node(graph->nodes(), index);
    writes += node->op == GGML_OP_SET_ROWS;
    if (node->op == GGML_OP_FLASH_ATTN_EXT) ++(node->src[5] != nullptr ? by_rows : gathered);
  }
  EXPECT_EQ(writes, 4);
  EXPECT_EQ(by_rows + gathered, 2);
  // On CUDA it depends on the card.
  if (gpu_.kind() != "cuda") {
    EXPECT_EQ(by_rows, gpu_.id == kGgmlCpuId ? 2 : 0);
  }
}

TEST_P(DeviceBackend, KeepsTheGraphsUsedLastUntilTheScratchMoves) {
  Lowered lowered(gpu_, test::random_program(random_, {}), options_);
  lowered.owner.pools.allocate(lowered.stream);
  lowered.owner.weights.upload(lowered.stream);
  ggml::Scratch scratch(lowered.stream);
  scratch.reserve(lowered.plan.scratch);
  const std::vector<Token> tokens(2);
  const auto build = [&] { return lowered.graph({{tokens, 0, 2}}); };
  const std::size_t room = 2 * build()->host_bytes();
  ggml::GraphCache cache(scratch, room);
  const auto was_kept = [&](int shape) { return cache.find(0, {shape}, build).was_kept; };
  EXPECT_FALSE(was_kept(1));
  EXPECT_FALSE(was_kept(2));
  EXPECT_TRUE(was_kept(1));
  EXPECT_FALSE(was_kept(3));
  EXPECT_EQ(cache.bytes(), room);
  EXPECT_TRUE(was_kept(1));
  EXPECT_FALSE(was_kept(2));
  scratch.reserve(2 * lowered.plan.scratch);
  EXPECT_FALSE(was_kept(2));
}

TEST_P(DeviceBackend, ThePlannedScratchHoldsEveryShape) {
  options_ = {.pages = 256, .max_tokens = 96, .max_logit_rows = 64, .state_slots = 64, .max_tentative = 8};
  const std::vector<Token> tokens(options_.max_tokens);
  std::mt19937 random(5);
  for (const test::StateCase& given : test::state_cases()) {
    options_.kv_type = given.kv_type;
    options_.max_context = given.window % 2 == 0 ? 8192 : 0;
    Lowered lowered(gpu_, test::state_program(given, random_), options_);
    for (int trial = 0; trial < 12; ++trial) {
      const int sequences = trial % 3 == 0 ? 1 : 1 + static_cast<int>(random() % 64);
      SlotRanges ranges(options_);
      Batch batch;
      for (int slot = 0; slot < sequences; ++slot) {
        const int count = options_.max_tokens / sequences;
        const int position = trial % 2 == 0 ? 8192 - count : 8 + static_cast<int>(random() % 8000);
        ranges.reset(slot, position - 8);
        batch.push_back({std::span(tokens).first(count), position, 1, {}, slot, static_cast<int>(random() % 9)});
      }
      const auto graph =
          ggml::lower_stretch(lowered.owner, lowered.part.stretches.front(), {lowered.owner.rules, batch, ranges});
      ASSERT_LE(ggml::scratch_bytes_of(lowered.stream.device(), graph->nodes()), lowered.plan.scratch)
          << given.name << ", trial " << trial;
    }
  }
}

TEST_P(DeviceBackend, TheFootprintHoldsTheWeightsAPageAndAState) {
  const Program program = test::state_program(test::state_cases().back(), random_);
  const GpuFootprint planned = footprint(program, options_);
  const auto backend = test::make_on_device(gpu_, program, options_);
  std::uint64_t matrices = 0;
  for (const Matrix* matrix : distinct_matrices(program)) matrices += matrix->bytes();
  EXPECT_GT(planned.device.weights, matrices);
  EXPECT_LT(planned.device.weights, matrices * 5 / 4);
  EXPECT_EQ(planned.device.per_page, backend->page_bytes());
  EXPECT_EQ(backend->state_bytes(300), backend->state_bytes(1001));
  EXPECT_GE(planned.device.per_state_slot, backend->state_bytes(300));
  EXPECT_GE(backend->state_bytes(300), cost_of(program).recurrent_bytes);
  options_.pages *= 100;
  options_.state_slots = 0;
  EXPECT_EQ(footprint(program, options_).device.scratch, planned.device.scratch);
}

TEST_P(DeviceBackend, PadsHeadsOfAnySizeToAKernel) {
  for (const int head_size : {8, 26, 72, 100}) {
    const Program program = test::random_program(random_, {.heads = 4, .kv_heads = 2, .head_size = head_size});
    for (const KvType type : {KvType::F16, KvType::Q8_0}) {
      options_.kv_type = type;
      EXPECT_NO_THROW(footprint(program, options_)) << head_size;
    }
  }
  const auto slot_bytes = [&](int size) {
    const Program program = test::state_program({"", test::delta_shape(2, 2, size, size, 4)}, random_);
    return footprint(program, options_).device.per_state_slot;
  };
  EXPECT_GE(slot_bytes(2), sizeof(float) * 2 * 16 * 16);
}

TEST_P(DeviceBackend, PlansRoomForWeightsThatACardConverts) {
  constexpr int kWidth = 256;
  constexpr int kHidden = 1024;
  const auto scratch = [&](const char* id, TensorType type) {
    ggml::Device device = ggml::find_device(gpu_);
    device.info.id = id;
    device.info.type = GpuType::Discrete;
    const Part part = device_part_of(test::random_program(random_, {.type = type, .width = kWidth, .hidden = kHidden}));
    ggml::DevicePart owner(device, part, options_);
    return ggml::plan_memory(owner).footprint.device.scratch;
  };
  // ggml's CPU device answers as a card before Ampere does.
  if (gpu_.id == kGgmlCpuId) {
    EXPECT_EQ(scratch("cuda:0", TensorType::BF16) - scratch("cuda:0", TensorType::F32), 4 * kWidth * kHidden);
  }
  EXPECT_EQ(scratch("vulkan:0", TensorType::F32) - scratch("vulkan:0", TensorType::BF16), 2 * kWidth * kHidden);
}

TEST_P(DeviceBackend, ASnapshotSuitsABackEndWithOtherLimits) {
  const Program program = test::state_program(test::state_cases().back(), random_);
  const auto first = test::make_on_device(gpu_, program, options_);
  test::Feed feed{{0, 1, 2, 3, 4, 5, 6}, 1, program.vocabulary()};
  while (feed.position < 180) first->run({feed.next(30, 0, 3)});
  feed.position -= 1;
  options_.max_tokens = 100;
  options_.max_tentative = 0;
  const auto second = test::make_on_device(gpu_, program, options_);
  std::vector<std::byte> bytes(first->state_bytes(feed.position));
  first->read_state(feed.slot, feed.position, bytes);
  second->write_state(feed.slot, feed.position, bytes);
  bytes.resize(first->page_bytes());
  for (const PageId page : feed.pages) {
    first->read_page(page, bytes);
    second->write_page(page, bytes);
  }
  const Batch batch = {feed.next(9, 9)};
  test::expect_close_rows(second->run(batch), first->run(batch), program.vocabulary(), {1e-6});
}

TEST_P(DeviceBackend, KeepsToALoweredLargestBuffer) {
  gpu_.largest_buffer = 256 << 10;
  test::expect_conformance(gpu_, test::random_program(random_, {.vocabulary = 1100}), options_);
  test::expect_conformance(gpu_, test::mixture_program(random_, {.experts = 70}), options_);

  const Program program = test::state_program(test::state_cases().back(), random_);
  options_.max_context = 600;
  const GpuFootprint planned = footprint(program, options_);
  const auto make = [&](int pages, int slots) {
    options_.pages = pages;
    options_.state_slots = slots;
    return thrown_by([&] { linked_gpu_driver().make_backend(gpu_, device_part_of(program), options_); });
  };
  ASSERT_LT(planned.most_pages, 128);
  EXPECT_EQ(make(planned.most_pages, planned.most_state_slots).status(), Status::Ok);
  for (const Error& error : {make(planned.most_pages + 1, 1), make(1, planned.most_state_slots + 1)}) {
    EXPECT_EQ(error.status(), Status::ResourceExhausted);
    EXPECT_EQ(error.code(), kDeviceOutOfMemory);
    EXPECT_THAT(error.what(), HasSubstr("largest buffer"));
  }
}

TEST_P(DeviceBackend, CountsTheWorkThatTheReferenceDoesAndMeasuresPeaks) {
  const Program program = test::random_program(random_, {});
  const auto backend = test::make_on_device(gpu_, program, options_);
  const auto reference = make_reference_backend(program, options_);
  test::Feed feed{{0}, 0, program.vocabulary()};
  const Batch batch = {feed.next(20, 1)};
  backend->run(batch);
  reference->run(batch);
  const GpuReport& report = *backend->gpu_report();
  for (std::size_t kind = 1; kind < report.profile.size(); ++kind)
    EXPECT_EQ(report.profile[kind].operations, reference->profile()[kind].operations) << kind;
  ASSERT_EQ(report.dispatches.size(), 1);
  EXPECT_GT(report.sync_seconds, 0);
  EXPECT_LE(report.sync_seconds, report.dispatches.front().seconds);
  const Peaks peaks = backend->measure_gpu_peaks();
  EXPECT_TRUE(std::isnormal(peaks.bytes_per_second) && std::isnormal(peaks.operations_per_second));
}

TEST_P(DeviceBackend, RefusesWhatItCannotRunOrReach) {
  const Program wide = test::state_program({"", test::delta_shape(1, 1, 16, 144, 4)}, random_);
  const Error error = thrown_by([&] { footprint(wide, options_); });
  EXPECT_EQ(error.status(), Status::Unimplemented);
  EXPECT_THAT(error.what(), HasSubstr("recurrent heads of at most 128 values, not 144"));

  const auto backend = linked_gpu_driver().make_backend(
      gpu_, device_part_of(test::state_program(test::state_cases().back(), random_)), options_);
  EXPECT_REFUSED(backend->copy_page(0, 24), "page 24, and has 24");
  EXPECT_REFUSED(backend->write_page(0, {}), "0 bytes are not a page");
  EXPECT_REFUSED(backend->write_state(0, 10, {}), "0 bytes are not a state");
  EXPECT_REFUSED(backend->copy_state(0, 4, 0), "state slot 4, and has 4");
  EXPECT_REFUSED(backend->copy_state(0, 1, 5), "not at 5");
}

TEST_P(DeviceBackend, ALackOfMemoryIsNamedAndTheNextRunWorks) {
  ggml::Stream stream(ggml::find_device(gpu_));
  const auto too_much = [&] { stream.guard([&] { stream.allocate(std::size_t{1} << 50, "the weights"); }); };
  Error error = thrown_by(too_much);
  EXPECT_EQ(error.status(), Status::ResourceExhausted);
  EXPECT_EQ(error.code(), kDeviceOutOfMemory);
  EXPECT_THAT(error.what(), testing::AllOf(HasSubstr(gpu_.id), HasSubstr("for the weights")));

  stream.start_serving();
  error = thrown_by(
      [&] { stream.guard([] { throw std::system_error(-2, std::generic_category(), "ErrorOutOfDeviceMemory"); }); });
  EXPECT_EQ(error.status(), Status::Unavailable);
  EXPECT_EQ(error.code(), kDeviceOutOfMemory);

  ggml::Graph graph;
  ggml_tensor* doubled = ggml_scale(graph.context, graph.import_slot(0, 1, 1, false), 2);
  graph.export_slot(0, doubled, false);
  graph.finish(stream.device());
  ggml::Scratch scratch(stream);
  scratch.place(graph.nodes());
  const Token token = 0;
  const Segment segment{{&token, 1}};
  float value = 21;
  float* const slots[] = {&value};
  std::vector<std::byte> staging;
  stream.guard([&] { graph.run(stream, {{.max_tokens = 1}, {&segment, 1}, SlotRanges({})}, slots, nullptr, staging); });
  EXPECT_EQ(value, 42);
}

// The exception is the one that ggml's Vulkan back end throws.
TEST_P(DeviceBackend, ALostDeviceStaysLost) {
  ggml::Stream stream(ggml::find_device(gpu_));
  for (const std::function<void()>& work : std::initializer_list<std::function<void()>>{
           [] { throw std::system_error(-4, std::generic_category(), "ErrorDeviceLost"); }, [] { FAIL(); }}) {
    const Error error = thrown_by([&] { stream.guard(work); });
    EXPECT_EQ(error.status(), Status::Unavailable);
    EXPECT_EQ(error.code(), kDeviceLost);
    EXPECT_THAT(error.what(), testing::AllOf(HasSubstr(gpu_.id), HasSubstr("ErrorDeviceLost")));
  }
}

INSTANTIATE_TEST_SUITE_P(On, DeviceBackend, testing::ValuesIn(test::test_devices()), test::device_test_name);

}  // namespace
}  // namespace tickwise
