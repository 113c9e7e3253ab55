// Models on fake GPUs that run the host's kernels, so that their answers must have the bits of the CPU's.

#include <gtest/gtest.h>

#include "fake_gpu/fake_gpu.h"
#include "harness.h"
#include "repetitive_requests.h"
#include "support/families.h"

namespace tickwise::test {
namespace {

EngineOptions with_gpu_layers(EngineOptions options, std::optional<int> layers) {
  options.models[0].gpu_layers = layers;
  return options;
}

class SplitModel : public ::testing::TestWithParam<std::string> {
 protected:
  SplitModel() {
    gpu_.cpu_kernels = true;
    options_.models[0].gpu_layers = (inspect_model(options_).layers + 1) / 2;
    options_.models[0].kv_tokens = 448;
    options_.max_step_tokens = 19;  // Or a ring would be longer than the context.
  }

  std::vector<Answer> on_the_cpu(const std::vector<Request>& requests) const {
    return alone(requests, with_gpu_layers(options_, 0));
  }

  FakeGpus gpus_;
  FakeGpu& gpu_ = gpus_.add();
  EngineOptions options_ = tiny_options(GetParam());
};

TEST_P(SplitModel, KeepsItsBitsThroughHitsPreemptionsAndDrafts) {
  const std::vector<Request> requests = repetitive_requests();
  const std::vector<Answer> expected = on_the_cpu(requests);
  EXPECT_EQ(gpu_.stretches_run, 0);
  options_.speculate = Speculation::Auto;
  Simulation engine(options_);
  expect_same(engine.run(requests), expected);
  const Answer again = engine.ask(requests.back());
  expect_same({again}, {expected.back()});

  const EngineStats stats = engine.stats();
  EXPECT_GT(engine.info().placement.at(0).layers, 0);
  EXPECT_GE(gpu_.stretches_run, stats.steps);
  EXPECT_GT(again.usage().cached_tokens, 0);
  EXPECT_GT(stats.preemptions, 0);
  EXPECT_GT(stats.accepted_tokens, 0);
  EXPECT_GT(stats.drafted_tokens, stats.accepted_tokens);
  expect_all_pages_back(stats);
}

TEST_P(SplitModel, RestoresOnlyTheSnapshotsOfItsOwnPlacement) {
  const std::vector<Request> requests = {greedy(random_tokens(70, 1), 4)};
  const std::vector<Answer> expected = on_the_cpu(requests);
  const TempDir folder;
  options_.cache_mode = CacheMode::Snapshot;
  options_.cache_dir = folder.path();
  const auto cached_tokens = [&](const EngineOptions& options) {
    const std::vector<Answer> answers = Simulation(options).run(requests);
    expect_same(answers, expected);
    return answers[0].usage().cached_tokens;
  };
  EXPECT_EQ(cached_tokens(options_), 0);
  EXPECT_GT(cached_tokens(options_), 0);
  EXPECT_EQ(cached_tokens(with_gpu_layers(options_, std::nullopt)), 0);
}

INSTANTIATE_TEST_SUITE_P(Tiny, SplitModel, tiny_families(), family_test_name);

TEST(SplitModels, DraftAndEmbedThroughTheEngine) {
  FakeGpus gpus;
  gpus.add().cpu_kernels = true;
  EngineOptions options = with_gpu_layers(tiny_options("qwen35"), 2);
  const std::vector<Request> requests = {seeded(random_tokens(40, 0), 30, 0), greedy(random_tokens(9, 1), 30)};
  const std::vector<Answer> expected = alone(requests, with_gpu_layers(options, 0));
  options.speculate = Speculation::Auto;
  options.models[0].draft = options.models[0].source;
  Simulation drafting(options);
  expect_same(drafting.run(requests), expected);
  EXPECT_EQ(drafting.info().placement.at(1).draft_layers, 4);
  EXPECT_GT(drafting.stats().accepted_tokens, 0);

  for (const char* name : {"bert", "qwen3-embedding"}) {
    const auto vectors = [&](int layers) {
      Engine engine(with_gpu_layers(tiny_options(name), layers));
      EXPECT_EQ(engine.models()[0].placement[0].layers, 2 - layers);
      return embed(engine, {.inputs = {std::string("one text"), std::string("and another")}})
          .embeddings.value()
          .vectors;
    };
    EXPECT_EQ(vectors(1), vectors(0)) << name;
    EXPECT_EQ(vectors(2), vectors(0)) << name;
  }
}

}  // namespace
}  // namespace tickwise::test
