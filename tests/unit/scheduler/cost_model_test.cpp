#include "scheduler/cost_model.h"

#include <gtest/gtest.h>

#include <cmath>

#include "simulation.h"

namespace tickwise::test {
namespace {

StepShape shape(int streams, int stream_depth, int chunk, int chunk_depth) {
  StepShape shape;
  for (int stream = 0; stream < streams; ++stream) shape.add_segment(stream_depth, 1, 1);
  shape.add_segment(chunk_depth, chunk, 0);
  return shape;
}

const std::array<StepShape, 7> kProbes = {shape(1, 100, 0, 0),   shape(1, 4000, 0, 0),   shape(4, 200, 0, 0),
                                          shape(16, 200, 0, 0),  shape(4, 100, 64, 500), shape(0, 0, 256, 0),
                                          shape(0, 0, 128, 4000)};

CostModel warmed_up() {
  const ExecutorSpec spec = Machine().spec(1);
  return {spec.cost, spec.page_bytes, spec.warm_up};
}

void expect_close(const CostModel& model, const Machine& machine, double tolerance) {
  for (const StepShape& probe : kProbes) {
    EXPECT_NEAR(model.seconds(probe) / machine.seconds(probe), 1, tolerance)
        << probe.tokens << " tokens reading " << probe.positions_read;
  }
}

TEST(CostModel, IsSaneFromTheProgramAlone) {
  const ExecutorSpec spec = Machine().spec(1);
  const CostModel model(spec.cost, spec.page_bytes, {});
  expect_close(model, Machine(), 0.3);
  EXPECT_EQ(model.seconds({}), 0);
}

TEST(CostModel, ChargesAMixtureForTheExpertsThatABatchReads) {
  const CostModel all_experts({.weight_bytes = 16'000'000'000}, 0, {});
  const CostModel mixture(
      {.weight_bytes = 1'000'000'000, .idle_expert_bytes = 15'000'000'000, .active_expert_share = 1.0 / 16}, 0, {});
  for (const int tokens : {1, 4, 8, 16, 64, 512}) {
    const double share_read = 1 - std::pow(15.0 / 16, tokens);
    EXPECT_NEAR(mixture.seconds({.tokens = tokens}) / all_experts.seconds({.tokens = tokens}), share_read, 0.02)
        << tokens;
  }
}

TEST(CostModel, WarmUpFindsAMachineOfAnotherSpeed) {
  const ExecutorSpec nominal = Machine().spec(1);
  for (const double scale : {0.1, 1.0, 40.0}) {
    expect_close(CostModel(nominal.cost, nominal.page_bytes, Machine{scale}.spec(1).warm_up), Machine{scale}, 0.15);
  }
}

TEST(CostModel, LearnsDearAttentionFromNoisyStepsWithOutliers) {
  const auto truth = [](const StepShape& shape) {
    return Machine().seconds(shape) + 1e-5 * static_cast<double>(shape.positions_read) +
           1e-6 * static_cast<double>(shape.attended);
  };
  CostModel model = warmed_up();
  std::mt19937 random(7);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  for (int step = 0; step < 600; ++step) {
    const StepShape batch = shape(1 << below(5), 16 << below(9), below(2) * (2 << below(8)), 16 << below(9));
    model.observe({batch, truth(batch) * (0.9 + below(200) / 1000.0) * (below(20) == 0 ? 8 : 1)});
  }
  for (const StepShape& probe : kProbes) EXPECT_NEAR(model.seconds(probe) / truth(probe), 1, 0.12) << probe.tokens;
}

TEST(CostModel, OneStalledStepChangesLittle) {
  CostModel model = warmed_up();
  const StepShape batch = shape(4, 100, 64, 500);
  for (int step = 0; step < 10; ++step) model.observe({batch, Machine().seconds(batch)});
  model.observe({batch, 30});
  expect_close(model, Machine(), 0.15);
}

TEST(CostModel, FollowsALastingSlowdownAndItsEnd) {
  CostModel model = warmed_up();
  const StepShape batch = shape(4, 100, 64, 500);
  for (const double slowdown : {1.0, 3.0, 1.0}) {
    const double seconds = slowdown * Machine().seconds(batch);
    for (int step = 0; step < 20; ++step) model.observe({batch, seconds});
    EXPECT_NEAR(model.seconds(batch) / seconds, 1, 0.12);
  }
}

TEST(CostModel, LongDecodingDoesNotEraseWhatPromptsCost) {
  CostModel model = warmed_up();
  const StepShape prompt = shape(0, 0, 256, 0);
  const double dear = 2 * Machine().seconds(prompt);
  for (int step = 0; step < 10; ++step) model.observe({prompt, dear});
  for (int step = 0; step < 5000; ++step)
    model.observe({shape(1, step, 0, 0), Machine().seconds(shape(1, step, 0, 0))});
  EXPECT_NEAR(model.seconds(prompt) / dear, 1, 0.15);
}

TEST(CostModel, MoreWorkNeverPredictsLessWhateverItSaw) {
  CostModel model({}, 0, {});
  std::mt19937 random(3);
  for (int step = 0; step < 300; ++step) {
    model.observe({shape(random() % 9, random() % 999, random() % 99, 0), static_cast<double>(random() % 100) / 50});
    for (int chunk = 1; chunk < 200; chunk += 7) {
      ASSERT_GT(model.seconds(shape(1, 9, chunk + 7, 0)), model.seconds(shape(1, 9, chunk, 0)));
    }
  }
}

}  // namespace
}  // namespace tickwise::test
