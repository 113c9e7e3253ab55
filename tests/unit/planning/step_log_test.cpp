#include "planning/step_log.h"

#include <gtest/gtest.h>

#include <random>

#include "planning/batch_times.h"
#include "planning/machines.h"

namespace tickwise::planning {
namespace {

StepShape streams_and_chunk(int streams, int depth, int chunk) {
  StepShape shape;
  for (int stream = 0; stream < streams; ++stream) shape.add_segment(depth, 1, 1);
  shape.add_segment(depth, chunk, 0);
  return shape;
}

// With stairs of 4 tokens, which the cost model has no term for.
double true_seconds(const StepShape& shape) {
  const int tiles = (shape.tokens + 3) / 4;
  return 0.003 + 0.001 * tiles + 0.0002 * shape.logit_rows + 6e-7 * static_cast<double>(shape.positions_read) +
         1e-7 * static_cast<double>(shape.attended);
}

TEST(BatchTimes, GiveTheMeanOfNoisyStepsWithTheSlowOnesInFull) {
  std::mt19937 random(1);
  const auto between = [&](int least, int most) { return std::uniform_int_distribution(least, most)(random); };
  std::vector<Timing> timings;
  for (int step = 0; step < 4000; ++step) {
    const int chunk = step % 5 == 0 ? 8 * between(1, 32) : 0;
    const StepShape shape = streams_and_chunk(between(1, 8), between(0, 1500), chunk);
    // One step in ten takes twice as long.
    timings.push_back({shape, true_seconds(shape) * (between(0, 9) == 0 ? 2 : 1)});
  }
  // The program's arithmetic, where the fit starts, is off by a factor of 4 to 12 in each term.
  ExecutorSpec executor = linear_machine(0.02, 0.00002).model.target;
  executor.page_bytes = 160000;
  executor.cost.operations_per_attended = 200000;
  executor.cost.operations_per_logit_row = 30000000;
  const BatchTimes fitted(executor, timings);
  for (const StepShape& shape :
       {streams_and_chunk(1, 300, 0), streams_and_chunk(4, 1200, 0), streams_and_chunk(5, 400, 0),
        streams_and_chunk(3, 200, 200), streams_and_chunk(2, 1400, 120)}) {
    EXPECT_NEAR(fitted(shape) / true_seconds(shape), 1.1, 0.07) << shape.tokens << " tokens";
  }
}

TEST(StepLog, TellsBatchesPageOpsAndBookkeepingApartAndLeavesOutIdleTime) {
  const std::array<PageId, 2> pages = {0, 1};
  const ModelStep step{.page_ops = {{.kind = PageOp::Kind::Save}},
                       .work = {{.first_position = 40, .tokens = {5}, .logit_rows = 1, .pages = pages}}};
  StepLog log;
  log.model_added(linear_machine(0.01, 0).model);
  log.planning(0);
  log.ran(step, {.page_ops = {{.seconds = 1}}, .seconds = 1});
  log.end_warm_up();
  for (int second = 10; second < 110; ++second) {
    const double batch = second < 70 ? 0.02 : 0.03;
    log.planning(second);
    log.ran(step, {.page_ops = {{.seconds = 0.004}}, .seconds = batch});
    log.planning(second + batch + 0.004 + 0.002);
  }
  const Costs costs = log.costs();
  EXPECT_NEAR(costs.batch(streams_and_chunk(1, 40, 0)), 0.024, 1e-4);
  EXPECT_NEAR(costs.page_op[static_cast<int>(PageOp::Kind::Save)], 0.004, 1e-9);
  EXPECT_NEAR(costs.bookkeeping, 0.002 / 2, 1e-9);
  const Evidence evidence = log.evidence();
  EXPECT_EQ(evidence.steps, 100);
  EXPECT_EQ(evidence.deepest_context, 41);
  EXPECT_NEAR(evidence.speed_spread, 0.01 / 0.024, 0.02);
}

TEST(ShapeReader, CountsAsFreshThePagesThatThePoolDoes) {
  Scheduler scheduler({.cache_mode = CacheMode::Off});
  scheduler.add_model(0, linear_machine(0.01, 0).model);
  ShapeReader reader;
  int fresh = 0;
  for (const int length : {100, 40, 200}) {
    scheduler.add({.id = 1, .prompt = std::vector<Token>(length, 1)}, 0);
    const Plan plan = scheduler.plan(0);
    fresh += reader.read(plan.steps.at(0)).fresh_pages;
    EXPECT_EQ(fresh, scheduler.pages(0).touched());
    scheduler.commit(plan, {{.work = {{.tokens = {1}}}, .seconds = 0.01}});
    scheduler.remove(1);
  }
  EXPECT_EQ(fresh, 7);
}

}  // namespace
}  // namespace tickwise::planning
