#include <gmock/gmock.h>

#include "simulation.h"
#include "support/errors.h"

namespace tickwise::test {
namespace {

using testing::HasSubstr;

constexpr ModelId kEncoder = 1;
constexpr Machine kSmall{0.02};

struct WithEncoder : Simulation {
  explicit WithEncoder(const SchedulerOptions& options = {}, Machine machine = kSmall) : Simulation(options) {
    add_default_model(200);
    add_model(kEncoder, {.target = machine.encoder_spec()}, machine);
  }
};

Submission inputs_for(ModelId model, int count, int tokens, const std::vector<Token>& start = {}) {
  Submission request{.model = model};
  for (int name = 1; name <= count; ++name) request.inputs.push_back(start + fresh(name, tokens));
  return request;
}

TEST(Inputs, AnEncodersInputsFillEachBatchAndAreNeverCached) {
  WithEncoder sim;
  for (const bool every_row : {false, true}) {
    Submission request = inputs_for(kEncoder, 1000, 20);
    request.every_row = every_row;
    const RequestId id = sim.submit(request);
    for (int step = 0; step < 40; ++step) EXPECT_EQ(sim.step().steps.at(0).work.size(), 25);
    EXPECT_EQ(sim[id].report.value().cached_tokens, 0);
    EXPECT_EQ(sim[id].report->miss, std::nullopt);
  }
  EXPECT_TRUE(sim.store.empty());
}

TEST(Inputs, RequestsShareABatchAndShortInputsFillWhatALongOneLeaves) {
  WithEncoder sim;
  sim.submit({.model = kEncoder, .inputs = {fresh(0, 300), fresh(1, 300), fresh(2, 200)}});
  sim.submit({.model = kEncoder, .inputs = {fresh(3, 12)}});
  const Plan plan = sim.step();
  std::vector<SequenceId> served;
  for (const Work& work : plan.steps.at(0).work) served.push_back(work.sequence);
  EXPECT_EQ(served, (std::vector<SequenceId>{{1, 0}, {1, 2}, {2, 0}}));
}

TEST(Inputs, AChatKeepsItsLatencyTargetBesideALargeJob) {
  WithEncoder sim({.latency_target = 0.05});
  const RequestId job = sim.submit(inputs_for(kEncoder, 5000, 30));
  for (int step = 0; step < 5; ++step) sim.step();
  const RequestId chat = sim.submit(fresh(0, 200), 100);
  sim.run();
  EXPECT_LT(sim[chat].first_token(), 1);
  EXPECT_LE(sim[chat].worst_gap(), 0.05);
  EXPECT_LT(sim[chat].ended, sim[job].ended);
}

TEST(Inputs, AnInputThatTakesLongerThanTheBudgetGoesAlone) {
  WithEncoder sim({.latency_target = 0.05}, Machine{0.5});
  const RequestId chat = sim.submit(fresh(0, 10), 100);
  sim.step();
  const RequestId job = sim.submit(inputs_for(kEncoder, 3, 100));
  for (int step = 0; step < 3; ++step) EXPECT_EQ(sim.step().steps.at(1).work.size(), 1);
  EXPECT_TRUE(sim[job].report);
  EXPECT_EQ(sim[chat].choices[0].times.size(), 4);
}

TEST(Inputs, ALargeJobGetsOnAmongEndlessChatPrompts) {
  WithEncoder sim;
  const RequestId job = sim.submit(inputs_for(kEncoder, 100, 30));
  for (int name = 0; !sim[job].report && sim.now < 100; sim.step()) {
    while (sim.active.size() < 5) sim.submit(fresh(++name, 600), 1);
  }
  EXPECT_TRUE(sim[job].report);
}

TEST(Inputs, ADecoderComputesTheirCommonStartOnceUnlessEveryRowIsWanted) {
  for (const bool every_row : {false, true}) {
    WithEncoder sim;
    Submission request = inputs_for(0, 20, 30, fresh(0, 640));
    request.every_row = every_row;
    const RequestReport report = sim.complete(request);
    EXPECT_EQ(report.cached_tokens, every_row ? 0 : 19 * 640);
    EXPECT_EQ(sim.totals.computed_tokens + report.cached_tokens, 20 * 670);
  }
}

TEST(Inputs, AModelCanStayOutOfTheSnapshotStore) {
  for (const CacheMode mode : {CacheMode::Snapshot, CacheMode::LiveAndSnapshot}) {
    Simulation sim({.cache_mode = mode, .write_through = true});
    sim.add_model(0, {.target = Machine().spec(10), .uses_store = false});
    sim.complete(inputs_for(0, 20, 100));
    EXPECT_EQ(sim.totals.computed_tokens, 2000);
    EXPECT_TRUE(sim.store.empty());
  }
}

TEST(Inputs, ADeadlineStopsThoseThatWait) {
  WithEncoder sim;
  Submission request = inputs_for(kEncoder, 5000, 30);
  request.deadline = 1;
  const RequestId id = sim.submit(request);
  sim.run();
  EXPECT_TRUE(sim[id].expired);
  EXPECT_LT(sim.now, 1.1);
}

TEST(Inputs, WhatCanNeverRunIsRefused) {
  WithEncoder sim;
  const auto refusal = [&](Submission request) { return error_of([&] { sim.submit(request); }); };
  EXPECT_THAT(refusal({.model = kEncoder, .inputs = {fresh(0, 512), fresh(1, 513)}}), HasSubstr("input 1 has 513"));
  EXPECT_THAT(refusal({.model = kEncoder, .inputs = {fresh(0, 5), {}}}), HasSubstr("input 1 is empty"));
  EXPECT_THAT(refusal({.model = kEncoder, .prompt = fresh(0, 5)}), HasSubstr("at least one input"));
  EXPECT_THAT(refusal({.prompt = fresh(0, 5), .inputs = {fresh(0, 5)}}), HasSubstr("no prompt"));
  EXPECT_THAT(refusal({.inputs = {fresh(0, 6401)}}), HasSubstr("the pool has 6400"));
  EXPECT_EQ(sim.scheduler.waiting(), 0);
}

}  // namespace
}  // namespace tickwise::test
