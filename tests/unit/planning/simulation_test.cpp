#include "planning/simulation.h"

#include <gtest/gtest.h>

#include <random>

#include "planning/machines.h"

namespace tickwise::planning {
namespace {

using Requests = std::vector<client::TimedRequest>;

std::int64_t total_of(const Outcome& outcome, std::int64_t StepTotals::*field) {
  std::int64_t sum = 0;
  for (const auto& [kind, totals] : outcome.steps) sum += totals.*field;
  return sum;
}

TEST(Simulation, ALoneRequestTakesTheSumOfItsCosts) {
  Machine machine = linear_machine(0.01, 0.0001);
  machine.costs.bookkeeping = 0.0005;
  machine.costs.http = 0.002;
  machine.costs.tokenize = 0.00003;
  const Outcome outcome = simulate(machine, Requests{{.at = 7, .prompt_tokens = 100, .answer_tokens = 11}});
  const double first = 0.002 + 0.003 + 0.02 + 0.001;
  EXPECT_NEAR(outcome.first_token.p95, first, 1e-9);
  EXPECT_NEAR(outcome.token_gap.p50, 0.0111, 1e-9);
  EXPECT_NEAR(outcome.whole_answer.mean, first + 0.111, 1e-9);
  EXPECT_NEAR(outcome.seconds, 7 + first + 0.111, 1e-9);
  EXPECT_NEAR(outcome.busy_seconds, 0.021 + 0.111, 1e-9);
  EXPECT_EQ(outcome.steps.at({true, 128}).tokens, 100);
  EXPECT_EQ(outcome.steps.at({false, 1}).steps, 10);
}

TEST(Simulation, ANewcomerWaitsForTheStepUnderWayAndThenSharesTheNext) {
  const Outcome outcome = simulate(linear_machine(0.01, 0.0001), Requests{{0, 0, 100, 3}, {0.005, 0, 15, 2}});
  // The steps have 100, 1 + 15 and 2 tokens, and end at 20, 31.6 and 41.8 ms.
  EXPECT_NEAR(outcome.first_token.mean, (0.02 + 0.0266) / 2, 1e-9);
  EXPECT_NEAR(outcome.token_gap.mean, (0.0116 + 2 * 0.0102) / 3, 1e-9);
  EXPECT_NEAR(outcome.seconds, 0.0418, 1e-9);
}

TEST(Simulation, AgreesWithTheTheoryOfASingleQueue) {
  for (const double load : {0.3, 0.6}) {
    const double rate = load / kService;
    const Outcome outcome =
        simulate(one_at_a_time(), client::requests_of({rate, 8000, {{kOneBatchPrompt, kOneBatchPrompt}, {1, 1}}}));
    const double pollaczek_khinchine = load * kService / (2 * (1 - load));
    EXPECT_NEAR(outcome.first_token.mean - kService, pollaczek_khinchine, 0.1 * pollaczek_khinchine);
    EXPECT_NEAR(outcome.first_token.p95, erlang_p95(rate), 0.1 * erlang_p95(rate));
    EXPECT_NEAR(outcome.busy_seconds / outcome.seconds, load, 0.01);
  }
}

TEST(Simulation, APrefixIsComputedOnceUnlessTheCacheIsOff) {
  const Requests requests = client::requests_of({0.1, 10, {{20, 20}, {4, 4}, 200}});
  for (const CacheMode mode : {CacheMode::Off, CacheMode::Live, CacheMode::LiveAndSnapshot}) {
    Machine machine = linear_machine(0.01, 0.001);
    machine.scheduling.cache_mode = mode;
    const Outcome outcome = simulate(machine, requests);
    const int cached = mode == CacheMode::Off ? 0 : 9 * 200;
    EXPECT_EQ(outcome.cached_tokens, cached);
    EXPECT_EQ(total_of(outcome, &StepTotals::tokens), 10 * (220 + 3) - cached);
  }
}

TEST(Simulation, SnapshotsGiveAPrefixBackOnlyIfTheStoreHasRoom) {
  const Requests requests = {{0, 64, 32, 1}, {100, 64, 32, 1}};
  Machine machine = linear_machine(0.01, 0.001);
  machine.scheduling.cache_mode = CacheMode::Snapshot;
  machine.costs.page_op = {0, 0.0002, 0.0003};
  EXPECT_EQ(simulate(machine, requests).cached_tokens, 0);
  machine.snapshot_bytes = 1 << 20;
  const Outcome outcome = simulate(machine, requests);
  EXPECT_EQ(outcome.cached_tokens, 64);
  EXPECT_NEAR(outcome.seconds, 100 + 2 * 0.0003 + 0.042, 1e-9);
}

TEST(Simulation, PromptsAreCutToTheLatencyTarget) {
  const Requests requests = {{0, 0, 8, 40}, {0.1, 0, 2000, 1}};
  Machine machine = linear_machine(0.01, 0.001);
  for (const double target : {0.04, 0.2}) {
    machine.scheduling.latency_target = target;
    const double gap = simulate(machine, requests).token_gap.p99;
    EXPECT_LE(gap, target);
    EXPECT_GT(gap, target / 2);
  }
}

TEST(Simulation, AFullQueueRefuses) {
  Machine machine = one_at_a_time();
  machine.max_queue = 3;
  const Outcome outcome = simulate(machine, Requests(10, {0, 0, kOneBatchPrompt, 1}));
  EXPECT_EQ(outcome.answered, 3);
  EXPECT_EQ(outcome.refused, 7);
}

TEST(Simulation, GuessesThatCostNothingGiveAGeometricSeriesOfTokens) {
  const auto tokens_a_step = [](double acceptance) {
    const Outcome outcome = simulate(linear_machine(0.01, 0), Requests{{0, 0, 8, 3201}}, {acceptance});
    return 3200.0 / static_cast<double>(total_of(outcome, &StepTotals::steps) - 1);
  };
  EXPECT_EQ(tokens_a_step(0), 1);
  EXPECT_NEAR(tokens_a_step(0.5), 1 / (1 - 0.5), 0.15);
  EXPECT_NEAR(tokens_a_step(1), 1 + kMaxDraftTokens, 0.5);
}

TEST(Simulation, ADraftModelTakesOneOfItsBatchesForEachGuess) {
  Machine machine = linear_machine(0.01, 0);
  const Machine small = linear_machine(0.0005, 0);
  machine.model.draft = small.model.target;
  machine.costs.draft_batch = small.costs.batch;
  const Requests requests = {{0, 0, 8, 500}};
  EXPECT_NEAR(simulate(machine, requests).seconds, 5, 1e-9);
  const Outcome outcome = simulate(machine, requests, {.acceptance = 1});
  const auto steps = static_cast<double>(total_of(outcome, &StepTotals::steps));
  EXPECT_LT(steps, 50);
  EXPECT_NEAR(outcome.seconds, 0.01 * steps + 0.0005 * (500 - steps), 0.002);
}

TEST(Simulation, EveryRequestEndsWhateverTheMachineAndAlwaysAlike) {
  int preemptions = 0;
  for (std::uint32_t seed = 0; seed < 32; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto between = [&](int least, int most) { return std::uniform_int_distribution(least, most)(random); };
    Machine machine = linear_machine(0.001 * between(1, 20), 0.0001 * between(0, 10));
    machine.scheduling.cache_mode = static_cast<CacheMode>(seed % 4);
    machine.snapshot_bytes = std::uint64_t{4096} * between(0, 20);
    machine.max_queue = between(4, 30);
    ExecutorSpec& executor = machine.model.target;
    executor.pages = between(11, 24);
    executor.max_tokens = between(8, 128);
    executor.max_logit_rows = between(1, 8);
    executor.state_slots = between(0, 1) * between(1, 8);
    executor.state_bytes = 8192;
    const Requests requests =
        client::requests_of({1.0 * between(1, 50), 12, {{1, 100}, {1, 150}, between(0, 100)}, seed});
    const Guessing guessing{0.3 * between(0, 3), seed};

    const Outcome outcome = simulate(machine, requests, guessing);
    EXPECT_EQ(outcome.answered + outcome.refused, 12);
    std::int64_t wanted = 0;
    for (const client::TimedRequest& request : requests) wanted += request.answer_tokens;
    EXPECT_EQ(outcome.output_tokens == wanted, outcome.refused == 0);
    EXPECT_LE(outcome.first_token.p99, outcome.whole_answer.p99);
    EXPECT_EQ(simulate(machine, requests, guessing).whole_answer.mean, outcome.whole_answer.mean);
    preemptions += outcome.preemptions;
  }
  EXPECT_GT(preemptions, 0);
}

}  // namespace
}  // namespace tickwise::planning
