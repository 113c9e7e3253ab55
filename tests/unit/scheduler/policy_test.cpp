#include <gmock/gmock.h>

#include "simulation.h"
#include "support/errors.h"

namespace tickwise::test {
namespace {

using testing::ElementsAre;

int tokens_of(const Plan& plan, RequestId request) {
  int tokens = 0;
  for (const ModelStep& step : plan.steps) {
    for (const Work& work : step.work) tokens += work.sequence.request == request ? std::ssize(work.tokens) : 0;
  }
  return tokens;
}

std::size_t generated(const Simulation& sim, RequestId request) {
  return sim[request].choices[0].times.size();
}

void run_until_first_token(Simulation& sim, RequestId request) {
  while (generated(sim, request) == 0) sim.step();
}

TEST(Plan, APromptThenOneTokenAtATime) {
  Scheduler scheduler({});
  scheduler.add_model(3, {.target = Machine().spec(4)});
  scheduler.add({.id = 7, .model = 3, .prompt = fresh(0, 32), .max_tokens = 2}, 0);

  Plan plan = scheduler.plan(0);
  ASSERT_EQ(plan.steps.size(), 1);
  ASSERT_EQ(plan.steps[0].work.size(), 1);
  EXPECT_EQ(plan.steps[0].model, 3);
  EXPECT_EQ(plan.steps[0].work[0].tokens, fresh(0, 32));
  EXPECT_EQ(plan.steps[0].work[0].logit_rows, 1);
  EXPECT_NEAR(plan.predicted_seconds, 0.11, 0.01);
  EXPECT_REFUSED(scheduler.commit(plan, {{}}), "does not match its plan");
  scheduler.commit(plan, {{.work = {{.tokens = {5}}}, .seconds = 0.1}});

  plan = scheduler.plan(0.1);
  const Work& work = plan.steps.at(0).work.at(0);
  EXPECT_EQ(work.first_position, 32);
  EXPECT_THAT(work.tokens, ElementsAre(5));
  EXPECT_THAT(std::vector(work.pages.begin(), work.pages.end()), ElementsAre(0, 1));
  scheduler.commit(plan, {{.work = {{.tokens = {6}}}, .seconds = 0.03}});

  EXPECT_TRUE(scheduler.plan(0.2).steps.empty());
  EXPECT_EQ(scheduler.pages(3).counts().cached, 2);
  EXPECT_REFUSED(scheduler.remove_model(3), "still has requests");
}

TEST(Plan, RefusesWhatCanNeverFit) {
  Simulation sim;
  sim.add_default_model(2);
  EXPECT_REFUSED(sim.submit(fresh(0, 60), 6), "needs 65 tokens of KV cache, and the pool has 64");
  EXPECT_REFUSED(sim.submit({}, 1), "needs a prompt");
  sim.submit(fresh(0, 60), 5);
  sim.submit(fresh(1, 60), 5);
  sim.step();
  sim.submit(fresh(2, 1), 1);
  sim.run();
  EXPECT_TRUE(sim.active.empty());
}

TEST(Budget, WithoutAStreamStepsAreLargeButUnderASecond) {
  Simulation sim;
  sim.add_default_model(300);
  const RequestId id = sim.submit(fresh(0, 8000), 1);
  std::vector<int> chunks;
  while (!sim.active.empty()) {
    const double start = sim.now;
    chunks.push_back(tokens_of(sim.step(), id));
    EXPECT_EQ(chunks.back() % 8, 0);
    EXPECT_LT(sim.now - start, 1.0);
    if (!sim.active.empty()) {
      EXPECT_GT(sim.now - start, 0.7);
    }
  }
  EXPECT_LT(chunks[chunks.size() - 2], chunks[0] * 0.6) << "a token is dearer at depth";
}

TEST(Budget, TheLatencyTargetBoundsTheGap) {
  for (const double target : {0.06, 0.1, 0.5}) {
    Simulation sim({.latency_target = target});
    sim.add_default_model(200);
    const RequestId stream = sim.submit(fresh(0, 16), 600);
    sim.step();
    sim.complete({.prompt = fresh(1, 2000)});
    EXPECT_LT(sim[stream].worst_gap(), target);
    EXPECT_GT(sim[stream].worst_gap(), 0.7 * target);
  }
}

// The default target of the first step in which a stream has these prompts beside it, in one-token steps.
double default_target_beside(int prompts, int prompt_tokens, bool paused = false) {
  Simulation sim;
  sim.add_default_model(400);
  sim.submit(fresh(0, 16), 100);
  for (int step = 0; step < 20; ++step) sim.step();
  for (int name = 1; name <= prompts; ++name) sim.pause(sim.submit(fresh(name, prompt_tokens), 1), paused);
  StepShape one_token;
  one_token.add_segment(0, 1, 1);
  return sim.step().latency_target / Machine().seconds(one_token);
}

TEST(Budget, TheDefaultTargetStretchesOnlyForAQueueOfPrompts) {
  EXPECT_NEAR(default_target_beside(0, 0), 4, 0.2);
  EXPECT_NEAR(default_target_beside(1, 2000), 4, 0.2);
  EXPECT_NEAR(default_target_beside(3, 16), 4, 0.2) << "short prompts are no queue";
  EXPECT_NEAR(default_target_beside(8, 128, true), 4, 0.2) << "nor are requests whose readers are slow";
  EXPECT_NEAR(default_target_beside(3, 128), 12, 0.5);
  EXPECT_NEAR(default_target_beside(12, 16), 16, 0.7);
  EXPECT_NEAR(default_target_beside(20, 128), 24, 1);
}

TEST(Budget, FreshPagesAndEvictionsCountAgainstIt) {
  for (const bool pool_is_full : {false, true}) {
    Simulation sim({.latency_target = 0.2});
    sim.add_default_model(200);
    sim.first_touch_seconds = sim.save_seconds = 0.02;
    if (pool_is_full) {
      for (int name = 10; name < 12; ++name) sim.complete({.prompt = fresh(name, 4000)});
    }
    // These all begin a new page in the same step.
    const RequestId streams = sim.submit({.prompt = fresh(0, 16), .max_tokens = 300, .choices = 4});
    for (int step = 0; step < 60; ++step) sim.step();
    sim.complete({.prompt = fresh(1, 3000)});
    EXPECT_LT(sim[streams].worst_gap(), 0.2) << pool_is_full;
  }
}

TEST(Budget, APromptAdvancesUnderATargetThatCannotBeMet) {
  Simulation sim({.latency_target = 0.001});
  sim.add_default_model(200);
  const RequestId stream = sim.submit(fresh(0, 16), 600);
  sim.step();
  const RequestId prompt = sim.submit(fresh(1, 300), 1);
  while (generated(sim, prompt) == 0) {
    const Plan plan = sim.step();
    ASSERT_GT(tokens_of(plan, prompt), 0);
    ASSERT_EQ(tokens_of(plan, stream), 1);
  }
}

TEST(Budget, AllModelsShareIt) {
  Simulation sim({.latency_target = 0.2});
  sim.add_default_model(100);
  sim.add_model(1, {.target = Machine{0.1}.spec(100), .fingerprint = "small"}, Machine{0.1});
  const RequestId stream = sim.submit({.model = 1, .prompt = fresh(0, 16), .max_tokens = 100});
  sim.step();
  sim.complete({.prompt = fresh(1, 1000)});
  EXPECT_LT(sim[stream].worst_gap(), 0.2);
}

TEST(Budget, MoreStreamsThanLogitRowsTakeTurns) {
  Simulation sim;
  ModelSpec spec{.target = Machine().spec(100)};
  spec.target.max_logit_rows = 2;
  sim.add_model(0, spec);
  const RequestId id = sim.submit({.prompt = fresh(0, 8), .max_tokens = 50, .choices = 6});
  for (int step = 0; step < 31; ++step) sim.step();
  for (const Simulation::Choice& choice : sim[id].choices) EXPECT_NEAR(choice.times.size(), 10, 1);
}

TEST(Order, AShortPromptDoesNotWaitBehindALongOne) {
  Simulation sim;
  sim.add_default_model(400);
  sim.submit(fresh(0, 8000), 1);
  for (int name = 1; name < 9; ++name) {
    sim.step();
    const RequestId id = sim.submit(fresh(name, 20), 1);
    run_until_first_token(sim, id);
    EXPECT_LT(sim[id].first_token(), 2);
  }
}

TEST(Order, ALongPromptThatIsCachedCountsAsShort) {
  Simulation sim;
  sim.add_default_model(400);
  sim.complete({.prompt = fresh(0, 6000)});
  sim.submit(fresh(1, 3000), 1);
  const RequestId id = sim.submit(fresh(0, 6020), 1);
  EXPECT_EQ(tokens_of(sim.step(), id), 20);
}

TEST(Order, ALongLowPromptFinishesUnderAFloodOfShortHighOnes) {
  Simulation sim;
  sim.add_default_model(400);
  const RequestId id = sim.submit({.prompt = fresh(0, 2000), .priority = Priority::Low});
  for (int name = 1; generated(sim, id) == 0; sim.step()) {
    ASSERT_LT(sim.now, 100);
    while (sim.active.size() < 6) sim.submit({.prompt = fresh(name++, 200), .priority = Priority::High});
  }
  EXPECT_GT(sim.now, 20) << "it gave way until it had aged";
}

TEST(Order, AnAgedBacklogFinishesItsPromptsOneAfterAnother) {
  Simulation sim;
  sim.add_default_model(2000);
  for (int name = 0; name < 50; ++name) sim.submit(fresh(name, 1000), 1);
  sim.run();
  for (const auto& [id, client] : sim.clients) EXPECT_LT(client.first_token(), (id + 1) * sim.now / 50) << id;
}

TEST(Order, HigherPriorityGoesFirst) {
  Simulation sim;
  sim.add_default_model(400);
  const RequestId low = sim.submit({.prompt = fresh(0, 400), .priority = Priority::Low});
  const RequestId normal = sim.submit({.prompt = fresh(1, 500)});
  const RequestId high = sim.submit({.prompt = fresh(2, 600), .priority = Priority::High});
  sim.run();
  EXPECT_LT(sim[high].first_token(), sim[normal].first_token());
  EXPECT_LT(sim[normal].first_token(), sim[low].first_token());
}

TEST(Order, CallersGetEqualSharesWhateverTheySendOrAskFor) {
  Simulation sim;
  sim.add_default_model(2000);
  std::vector<RequestId> flood;
  flood.reserve(200);
  for (int name = 0; name < 200; ++name) {
    flood.push_back(sim.submit({.prompt = fresh(name, 300), .priority = Priority::High, .caller = {"flood"}}));
  }
  while (sim.now < 30) sim.step();
  const auto done = [&] { return std::ranges::count_if(flood, [&](RequestId id) { return generated(sim, id) > 0; }); };
  const auto before = done();
  for (int name = 200; name < 209; ++name) sim.submit({.prompt = fresh(name, 1000), .caller = {"modest"}});
  const RequestId last = sim.submit({.prompt = fresh(209, 1000), .caller = {"modest"}});
  run_until_first_token(sim, last);
  EXPECT_NEAR(static_cast<double>(done() - before) * 300, 10000, 2000);
}

TEST(Deadline, EndsARequestWhereverItIs) {
  Simulation sim;
  sim.add_default_model(100);
  const RequestId decoding = sim.submit({.prompt = fresh(0, 8), .max_tokens = 500, .deadline = 1});
  const RequestId prefilling = sim.submit({.prompt = fresh(1, 2000), .deadline = 2});
  const RequestId queued = sim.submit({.prompt = fresh(2, 3000), .deadline = 1.5});
  const RequestId paused = sim.submit({.prompt = fresh(3, 8), .deadline = 50});
  const RequestId in_time = sim.submit({.prompt = fresh(4, 8), .deadline = 9});
  sim.pause(paused, true);
  sim.run();
  for (const RequestId id : {decoding, prefilling, queued, paused}) EXPECT_TRUE(sim[id].expired) << id;
  EXPECT_FALSE(sim[in_time].expired);
  EXPECT_EQ(sim.now, 50);
}

TEST(Preemption, FourRequestsThatOutgrowThePoolAllFinishWithoutThrashing) {
  for (const CacheMode mode : {CacheMode::Off, CacheMode::Live, CacheMode::LiveAndSnapshot}) {
    Simulation sim({.cache_mode = mode});
    sim.add_default_model(2048 / kPageTokens);
    for (int name = 0; name < 4; ++name) sim.submit(fresh(name, 100), 1400);
    sim.run();
    int recomputed = 0;
    for (const auto& [id, client] : sim.clients) {
      EXPECT_EQ(generated(sim, id), 1400);
      recomputed += client.report->recomputed_tokens;
    }
    EXPECT_EQ(sim[1].report->preemptions, 0);
    EXPECT_THAT(sim.totals.preemptions, testing::AllOf(testing::Ge(3), testing::Le(10)));
    EXPECT_EQ(recomputed > 100, mode != CacheMode::LiveAndSnapshot) << recomputed;
  }
}

TEST(Preemption, APausedSequenceHoldsNobodyUpAndLosesItsPagesFirst) {
  Simulation sim({.cache_mode = CacheMode::Off});
  sim.add_default_model(20);
  const RequestId paused = sim.submit(fresh(0, 200), 20);
  const RequestId junior = sim.submit(fresh(1, 30), 100);
  run_until_first_token(sim, paused);
  sim.pause(paused, true);
  const std::size_t before = generated(sim, paused);
  EXPECT_EQ(sim.complete({.prompt = fresh(2, 400), .max_tokens = 5}).preemptions, 0);
  EXPECT_EQ(sim[junior].report->preemptions, 0);
  EXPECT_EQ(generated(sim, paused), before);
  sim.pause(paused, false);
  sim.run();
  EXPECT_EQ(sim[paused].report->preemptions, 1);
  EXPECT_EQ(generated(sim, paused), 20);
}

TEST(Preemption, OnlyAHigherPriorityDisplacesARunningRequest) {
  for (const Priority priority : {Priority::Normal, Priority::High}) {
    Simulation sim;
    sim.add_default_model(20);
    const RequestId running = sim.submit(fresh(0, 400), 200);
    run_until_first_token(sim, running);
    const RequestId newcomer = sim.submit({.prompt = fresh(1, 400), .priority = priority});
    sim.run();
    EXPECT_EQ(sim[running].report->preemptions, priority == Priority::High ? 1 : 0);
    EXPECT_EQ(sim[newcomer].first_token() < 3, priority == Priority::High);
  }
}

TEST(Preemption, SmallRequestsDoNotKeepALargeOneOutForEver) {
  Simulation sim;
  sim.add_default_model(20);
  const RequestId large = sim.submit(fresh(0, 620), 1);
  for (int name = 1; generated(sim, large) == 0; sim.step()) {
    ASSERT_LT(sim.now, 20);
    while (sim.active.size() < 4) sim.submit(fresh(name, 10), 10 + name % 17), ++name;
  }
}

// Seconds to decode 400 tokens after a prompt.
double decode_seconds(std::optional<double> guess_quality, bool draft_model, int prompt = 300) {
  Simulation sim;
  sim.noise = 0.1;
  sim.guess_quality = guess_quality;
  sim.add_model(
      0, {.target = Machine().spec(200), .draft = draft_model ? std::optional(Machine{0.12}.spec(200)) : std::nullopt});
  sim.complete({.prompt = fresh(0, prompt), .max_tokens = 400});
  return sim.now - sim[1].first_token();
}

TEST(Speculation, GoodGuessesPayAndBadOnesCostNextToNothing) {
  const double plain = decode_seconds(std::nullopt, false);
  EXPECT_GT(plain / decode_seconds(0.95, false), 4);
  EXPECT_GT(plain / decode_seconds(0.9, true), 2);
  EXPECT_GT(plain / decode_seconds(0.6, true), 1.3);
  for (const double quality : {0.0, 0.1}) {
    EXPECT_LT(decode_seconds(quality, false) / plain, 1.01);
    EXPECT_LT(decode_seconds(quality, true) / plain, 1.03);
  }
}

TEST(Speculation, UnusedOffersShowWhenGuessingStartsToPay) {
  Simulation sim;
  sim.add_default_model(100);
  sim.guess_quality = 0;
  const RequestId id = sim.submit(fresh(0, 8), 1000);
  for (int step = 0; step < 100; ++step) sim.step();
  EXPECT_EQ(tokens_of(sim.step(), id), 1);
  sim.guess_quality = 1;
  for (int step = 0; step < 15; ++step) sim.step();
  EXPECT_GT(tokens_of(sim.step(), id), 6);
}

TEST(Speculation, ABusyEngineLeavesMiddlingGuessesAlone) {
  for (const int streams : {1, 48}) {
    Simulation sim;
    sim.add_default_model(400);
    sim.guess_quality = 0.4;
    for (int name = 0; name < streams; ++name) sim.submit(fresh(name, 4), 200);
    for (int step = 0; step < 60; ++step) sim.step();
    const double per_turn = static_cast<double>(sim.totals.drafted_tokens) / (60 * streams);
    EXPECT_TRUE(streams == 1 ? per_turn > 1 : per_turn < 0.05) << streams << " streams: " << per_turn;
  }
}

TEST(Speculation, ADraftModelReadsALongPromptOnlyForALongAnswer) {
  for (const int max_tokens : {10, 400}) {
    Simulation sim;
    sim.guess_quality = 0.9;
    sim.add_model(0, {.target = Machine().spec(200), .draft = Machine{0.12}.spec(200)});
    const RequestReport report = sim.complete({.prompt = fresh(0, 3000), .max_tokens = max_tokens});
    EXPECT_EQ(report.accepted_tokens > 0, max_tokens == 400);
    EXPECT_LT(sim[1].worst_gap(), 0.3);
  }
}

}  // namespace
}  // namespace tickwise::test
