// The random programs of tests/unit/backends, on each device.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "backends/encoder_program.h"
#include "backends/mixture_program.h"
#include "backends/state_program.h"
#include "backends/varied_program.h"
#include "ggml/conformance.h"

namespace tickwise {
namespace {

using test::kServingOptions;
using test::Layout;

template <class Case>
class CaseOnDevice : public testing::TestWithParam<std::tuple<std::string, Case>> {
 protected:
  const GpuInfo gpu_ = test::test_gpu(std::get<0>(this->GetParam()));
  const Case& case_ = std::get<1>(this->GetParam());
  test::RandomWeights random_{2};
};

// A device that runs briefly gets only the named cases.
template <class Case>
auto on_each_device(const std::vector<Case>& cases, const std::set<std::string>& brief) {
  std::vector<std::tuple<std::string, Case>> pairs;
  for (const std::string& device : test::test_devices()) {
    for (const Case& given : cases) {
      if (!test::runs_briefly(device) || brief.contains(given.name)) pairs.emplace_back(device, given);
    }
  }
  return testing::ValuesIn(pairs);
}

constexpr auto kNameOfCase = [](const auto& info) {
  return test::name_on_device({{std::get<0>(info.param), std::get<1>(info.param).name}, info.index});
};

struct ShapeCase {
  std::string name;
  test::Shape shape;
  KvType kv_type = KvType::F16;
};

std::vector<ShapeCase> shape_cases() {
  std::vector<ShapeCase> cases = {
      {"GroupsOfThree", {}},
      {"OddHeadSize", {.heads = 5, .kv_heads = 1, .head_size = 48, .window = 21}},
      {"Q8Cache", {.heads = 2, .kv_heads = 1, .head_size = 80, .window = 100}, KvType::Q8_0},
      {"Q8CacheOfOddHeads", {.heads = 4, .kv_heads = 2, .head_size = 40}, KvType::Q8_0},
  };
  for (const TensorTypeInfo& info : kTensorTypes) {
    if (info.type == TensorType::F32) continue;
    const int width = std::max(64, info.block_values);
    cases.push_back(
        {std::string(info.name),
         {.type = info.type, .width = width, .hidden = width, .heads = width / 16, .kv_heads = width / 32}});
  }
  return cases;
}

using Shapes = CaseOnDevice<ShapeCase>;

TEST_P(Shapes, AgreeWithTheReference) {
  BackendOptions options = kServingOptions;
  options.kv_type = case_.kv_type;
  options.max_context = 0;
  test::expect_conformance(gpu_, test::random_program(random_, case_.shape), options);
}

INSTANTIATE_TEST_SUITE_P(Ops, Shapes, on_each_device(shape_cases(), {"GroupsOfThree", "OddHeadSize", "INT4"}),
                         kNameOfCase);

struct SeedCase {
  std::string name;
  unsigned seed = 0;
};

std::vector<SeedCase> seed_cases() {
  std::vector<SeedCase> cases(12);
  for (unsigned seed = 0; seed < cases.size(); ++seed) cases[seed] = {"Seed" + std::to_string(seed), seed};
  return cases;
}

using EveryOption = CaseOnDevice<SeedCase>;

TEST_P(EveryOption, AgreesWithTheReferenceWholeAndSplit) {
  const Program program = test::varied_program(random_, case_.seed);
  test::expect_conformance(gpu_, program, kServingOptions);
  BackendOptions no_rings = kServingOptions;
  no_rings.max_context = 0;
  test::expect_conformance(gpu_, program, no_rings, static_cast<Layout>(1 + case_.seed % 3));
}

INSTANTIATE_TEST_SUITE_P(Ops, EveryOption, on_each_device(seed_cases(), {"Seed2", "Seed5"}), kNameOfCase);

using States = CaseOnDevice<test::StateCase>;

// Rings wrap, drafts span steps and roll back to any length, and sequences move between slots and start afresh.
TEST_P(States, AgreeWithTheReferenceOverRandomSteps) {
  constexpr int kPages = 10;
  constexpr int kSequences = 3;
  BackendOptions options = kServingOptions;
  options.pages = kSequences * kPages;
  options.kv_type = case_.kv_type;
  Program program = test::state_program(case_, random_);
  // Where a head's output is nearly zero, its norm would make a large error of a product's F16 rounding.
  for (Op& op : program.ops) {
    if (auto* delta = std::get_if<GatedDelta>(&op)) delta->norm.epsilon = 1e-3F;
  }
  test::Twins twins(gpu_, program, options);
  std::vector<test::Feed> feeds;
  for (int index = 0; index < kSequences; ++index) {
    feeds.push_back({std::vector<PageId>(kPages), index, program.vocabulary()});
    std::iota(feeds.back().pages.rbegin(), feeds.back().pages.rend(), index * kPages);
  }
  StateSlot free_slot = kSequences;
  int undecided[kSequences] = {};
  std::mt19937 random(8);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  for (int step = 0; step < (test::runs_briefly(gpu_.id) ? 10 : 16); ++step) {
    Batch batch;
    for (int index = 0; index < kSequences; ++index) {
      test::Feed& feed = feeds[index];
      const int rejected = below(undecided[index] + 1);
      feed.position -= rejected;
      undecided[index] -= rejected;
      if (index == 2 && step == 6) feed.position = undecided[index] = 0;
      if (feed.position > 0 && below(5) == 0) {
        (twins.*(below(2) == 0 ? &test::Twins::copy_state : &test::Twins::move_state))(feed.slot, free_slot,
                                                                                       feed.position);
        std::swap(feed.slot, free_slot);
        undecided[index] = 0;
      }
      const int tokens = index == 0 ? 17 + below(4) : 1 + below(5);
      undecided[index] = below(1 + std::min(options.max_tentative, undecided[index] + tokens));
      batch.push_back(feed.next(tokens, std::min(tokens, 9), undecided[index]));
    }
    ASSERT_NO_FATAL_FAILURE(twins.run(batch));
  }
  twins.expect_agreement(test::error_bound(program, options.kv_type));
}

INSTANTIATE_TEST_SUITE_P(Ops, States,
                         on_each_device(test::state_cases(), {"Tiled", "RingsOfTwoLengths", "RecurrentWithRing"}),
                         kNameOfCase);

class Ops : public testing::TestWithParam<std::string> {
 protected:
  const GpuInfo gpu_ = test::test_gpu(GetParam());
  test::RandomWeights random_{7};
};

TEST_P(Ops, AnEncoderAgreesWholeAndSplit) {
  for (const int head_size : {16, 48}) {
    const Program program = test::encoder_program(random_, head_size);
    for (const Layout layout : {Layout::Whole, Layout::TwoDevices})
      test::expect_encoder_conformance(gpu_, program, layout);
  }
}

TEST_P(Ops, MixturesOfManyExpertsAndOfMixedTypesAgree) {
  using enum TensorType;
  for (const test::Mixture& shape :
       {test::Mixture{.experts = 128, .active = 8}, test::Mixture{.experts = 1, .active = 1},
        test::Mixture{.width = 64, .hidden = 32, .types = {INT4}},
        test::Mixture{.width = 64, .hidden = 32, .types = {Q8_0, Q4_0, F16, INT4}}}) {
    const Program program = test::mixture_program(random_, shape);
    test::Twins twins(gpu_, program, kServingOptions);
    test::Feed feed{{0}, 0, program.vocabulary()};
    for (const int tokens : {1, 19}) twins.run({feed.next(tokens, tokens)});
    twins.expect_agreement(test::error_bound(program, KvType::F16));
  }
}

// More of them than one group takes, so that both attention and the recurrent layers make several of one size.
TEST_P(Ops, ManySequencesThatShareAPrefixAgree) {
  constexpr int kForks = 20;
  GpuInfo small = gpu_;
  small.largest_buffer = 128 << 10;
  const Program program = test::state_program({"", test::delta_shape(2, 2, 16, 16, 4)}, random_);
  test::Twins twins(
      small, program,
      {.pages = 1 + kForks, .max_tokens = 32, .max_logit_rows = 32, .state_slots = kForks, .max_context = 128});
  test::Feed prefix{{0}, 0, program.vocabulary()};
  twins.run({prefix.next(kPageTokens, 0)});
  std::vector<test::Feed> forks(kForks, prefix);
  Batch batch;
  for (int index = 0; index < kForks; ++index) {
    forks[index].pages.push_back(1 + index);
    forks[index].slot = index;
    twins.copy_state(0, index, prefix.position);
    batch.push_back(forks[index].next(1, 1));
  }
  twins.run(batch);
  twins.expect_agreement(test::kFloatError);
}

INSTANTIATE_TEST_SUITE_P(On, Ops, testing::ValuesIn(test::test_devices()), test::device_test_name);

}  // namespace
}  // namespace tickwise
