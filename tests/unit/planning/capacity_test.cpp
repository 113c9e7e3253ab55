#include "planning/capacity.h"

#include <gmock/gmock.h>

#include "planning/machines.h"
#include "planning/report.h"

namespace tickwise::planning {
namespace {

using testing::HasSubstr;

Question single_queue(double rate, double p95_seconds, int requests = 200) {
  return {.rate = rate,
          .lengths = {{kOneBatchPrompt, kOneBatchPrompt}, {1, 1}},
          .p95_first_token_ms = 1000 * p95_seconds,
          .requests = requests};
}

TEST(Capacity, FindsTheRateAtWhichTheoryPutsTheTarget) {
  const Question question = single_queue(175, erlang_p95(50), 1500);
  const Capacity capacity = find_capacity(one_at_a_time(), question);
  EXPECT_NEAR(capacity.saturation_rate, 1 / kService, 1e-6);
  ASSERT_TRUE(capacity.most && capacity.fewest && capacity.one_fewer);
  EXPECT_NEAR(capacity.most->rate, 50, 6);
  EXPECT_EQ(capacity.limit, Limit::FirstToken);
  EXPECT_EQ(capacity.fewest->machines, 4);
  EXPECT_LE(capacity.fewest->outcome.first_token.p95, erlang_p95(50));
  EXPECT_EQ(capacity.one_fewer->missed, Limit::FirstToken);
  EXPECT_THAT(as_text({.question = question, .capacity = capacity}), HasSubstr("\n4 machines like this one.\n"));
}

TEST(Capacity, ALaxTargetDoesNotLetAQueueGrowForEver) {
  Question question = single_queue(960, 3600);
  question.machines = 5;
  const Capacity capacity = find_capacity(one_at_a_time(), question);
  ASSERT_TRUE(capacity.fewest && capacity.asked);
  EXPECT_EQ(capacity.limit, Limit::Throughput);
  EXPECT_EQ(capacity.fewest->machines, 11);
  EXPECT_EQ(capacity.asked->missed, Limit::Throughput);
  EXPECT_NEAR(capacity.asked->outcome.answered / capacity.asked->outcome.seconds, 1 / kService, 2);
}

TEST(Capacity, AShortQueueIsALimit) {
  Machine machine = one_at_a_time();
  machine.max_queue = 2;
  const Capacity capacity = find_capacity(machine, single_queue(100, 3600));
  ASSERT_TRUE(capacity.fewest);
  EXPECT_EQ(capacity.limit, Limit::Queue);
  EXPECT_EQ(capacity.fewest->outcome.refused, 0);
}

TEST(Capacity, TheLeastAndTheGreatestRatesHaveAnswers) {
  const Capacity least = find_capacity(one_at_a_time(), single_queue(0.001, 3600));
  EXPECT_EQ(least.fewest.value().machines, 1);
  EXPECT_FALSE(least.one_fewer);
  EXPECT_EQ(find_capacity(one_at_a_time(), single_queue(1e6, 3600)).fewest.value().machines, 10527);
}

TEST(Capacity, NoNumberOfMachinesMakesOneRequestQuicker) {
  // Alone, the first token takes 110 ms and each further one 11.
  const Machine machine = linear_machine(0.01, 0.001);
  const auto answer = [&](double first_token_ms, double token_gap_ms) {
    const Question question{.rate = 1,
                            .lengths = {{100, 100}, {5, 5}},
                            .p95_first_token_ms = first_token_ms,
                            .p95_token_gap_ms = token_gap_ms,
                            .requests = 20};
    return Report{.question = question, .capacity = find_capacity(machine, question)};
  };
  EXPECT_TRUE(answer(111, 11.1).capacity.fewest);
  const Report slow_start = answer(109, 11.1);
  EXPECT_FALSE(slow_start.capacity.fewest || slow_start.capacity.most);
  EXPECT_THAT(as_text(slow_start), HasSubstr("misses the target for the first token.\nIts p95 is 110 ms"));
  EXPECT_THAT(as_json(answer(111, 10.9)), HasSubstr(R"("machines":null,"limit":"token_gap")"));
}

TEST(Capacity, TheTimeOffTheEnginesThreadDoesNotLowerTheThroughput) {
  Machine machine = one_at_a_time();
  machine.costs.http = 1;
  EXPECT_NEAR(find_capacity(machine, single_queue(1, 3600, 20)).saturation_rate, 1 / kService, 1e-6);
}

TEST(Capacity, KnowsWhenItsRequestsWereTooFewToFillTheBatches) {
  const auto with_requests = [](int requests) {
    return find_capacity(linear_machine(0.01, 1e-5), {.rate = 1, .lengths = {{4, 4}, {8, 8}}, .requests = requests});
  };
  const Capacity few = with_requests(8);
  const Capacity enough = with_requests(96);
  EXPECT_LT(2 * few.saturation_rate, enough.saturation_rate);
  EXPECT_TRUE(few.has_too_few_requests);
  EXPECT_FALSE(enough.has_too_few_requests);
}

TEST(Capacity, MoreTrafficOrATighterTargetNeverTakesFewerMachines) {
  const auto machines_for = [](double rate, double p95_seconds) {
    return find_capacity(one_at_a_time(), single_queue(rate, p95_seconds, 60)).fewest.value().machines;
  };
  std::int64_t at_lower_rate = 1;
  for (const double rate : {1.0, 90.0, 100.0, 1000.0, 1e5}) {
    const std::int64_t lax = machines_for(rate, 5 * kService);
    EXPECT_GE(lax, at_lower_rate) << rate;
    EXPECT_GE(machines_for(rate, 2 * kService), lax) << rate;
    at_lower_rate = lax;
  }
}

TEST(Capacity, LongerRequestsMeanFewerSimulatedOnes) {
  EXPECT_EQ(simulated_requests({}), 1000);
  EXPECT_EQ(simulated_requests({.lengths = {{1, 1}, {100000, 100000}}}), 20);
  EXPECT_THROW(simulated_requests({.lengths = {{1, 1}, {100000, 100000}}, .requests = 1000}), Error);
}

}  // namespace
}  // namespace tickwise::planning
