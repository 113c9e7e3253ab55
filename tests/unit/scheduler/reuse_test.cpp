#include <gtest/gtest.h>

#include "simulation.h"

namespace tickwise::test {
namespace {

std::int64_t computed(const Simulation& sim) {
  return sim.totals.computed_tokens;
}

// What is on the disk of one simulation, in a new one.
void restart(const Simulation& from, Simulation& to, const std::string& fingerprint = "") {
  to.add_model(0, {.target = Machine().spec(200), .fingerprint = fingerprint});
  to.store = from.store;
  for (const auto& [key, entry] : to.store) to.scheduler.add_snapshots({&entry.first, 1});
}

TEST(Reuse, AHitReachesTheExactTokenWhereTwoPromptsPart) {
  for (const int common : {0, 1, 31, 32, 33, 99, 100}) {
    Simulation sim;
    sim.add_default_model(50);
    sim.complete({.prompt = fresh(0, 100)});
    EXPECT_EQ(sim.complete({.prompt = fresh(0, common) + fresh(1, 10)}).cached_tokens, common);
    EXPECT_EQ(sim.complete({.prompt = fresh(0, 100)}).cached_tokens, 99);
    EXPECT_EQ(computed(sim), 111);
  }
}

TEST(Reuse, EveryModeButOffKeepsAPromptAndItsAnswer) {
  for (const CacheMode mode : {CacheMode::Off, CacheMode::Live, CacheMode::Snapshot, CacheMode::LiveAndSnapshot}) {
    Simulation sim({.cache_mode = mode});
    sim.add_default_model(50);
    sim.complete({.prompt = fresh(0, 50), .max_tokens = 40});
    const RequestReport report = sim.complete({.prompt = sim[1].choices[0].tokens + fresh(1, 5)});
    EXPECT_EQ(report.cached_tokens, mode == CacheMode::Off ? 0 : 89);
    EXPECT_EQ(report.restored_tokens, mode == CacheMode::Snapshot ? 89 : 0);
  }
}

TEST(Reuse, OtherGroupsAndSaltsShareNothing) {
  Simulation sim;
  sim.add_default_model(50);
  const auto cached = [&](const char* name, const char* group, const char* salt) {
    return sim.complete({.prompt = fresh(0, 80), .caller = {name, group}, .cache_salt = salt}).cached_tokens;
  };
  EXPECT_EQ(cached("ann", "ab", "c"), 0);
  EXPECT_EQ(cached("ann", "a", "bc"), 0);
  EXPECT_EQ(cached("ann", "ab", ""), 0);
  EXPECT_EQ(cached("ann", "", "c"), 0);
  EXPECT_EQ(cached("bob", "ab", "c"), 79);
}

TEST(Reuse, ACancelledPromptIsKeptForTheRetry) {
  Simulation sim;
  sim.add_default_model(100);
  const RequestId id = sim.submit(fresh(0, 2000), 10);
  sim.step();
  sim.step();
  sim.end(id);
  EXPECT_TRUE(sim.step().steps.empty());
  const std::int64_t done = computed(sim);
  EXPECT_EQ(sim.complete({.prompt = fresh(0, 2000)}).cached_tokens, done);
}

TEST(Reuse, AChatSurvivesSideRequestsInAFullPool) {
  Simulation sim({.cache_mode = CacheMode::Live});
  sim.add_default_model(30);
  sim.complete({.prompt = fresh(1, 900)});
  std::vector<Token> chat = fresh(0, 500);
  sim.complete({.prompt = chat});
  for (int turn = 0; turn < 8; ++turn) {
    sim.complete({.prompt = fresh(10 + turn, 100), .max_tokens = 10});
    const auto known = std::ssize(chat);
    chat = chat + fresh(20 + turn, 30);
    EXPECT_EQ(sim.complete({.prompt = chat}).cached_tokens, known);
  }
}

TEST(Reuse, RequestsThatArriveTogetherComputeTheirPrefixOnce) {
  Simulation sim;
  sim.add_default_model(70);  // Not enough for two copies.
  for (int name = 1; name <= 8; ++name) sim.submit(fresh(0, 1280) + fresh(name, 20), 1);
  sim.run();
  EXPECT_EQ(computed(sim), 1280 + 8 * 20);
  EXPECT_EQ(sim.totals.preemptions, 0);
}

TEST(Reuse, AFollowerTakesOverWhenItsLeaderLeavesOrPauses) {
  for (const bool leaves : {true, false}) {
    Simulation sim;
    sim.add_default_model(100);
    const RequestId leader = sim.submit(fresh(0, 1300), 1);
    sim.step();
    const RequestId follower = sim.submit({.prompt = fresh(0, 1280) + fresh(1, 20), .priority = Priority::High});
    EXPECT_EQ(sim.step().steps.at(0).work.at(0).sequence.request, leader) << "the follower lends its turn";
    leaves ? sim.end(leader) : sim.pause(leader, true);
    sim.run();
    EXPECT_GT(sim[follower].report.value().cached_tokens, 500);
    EXPECT_LT(computed(sim), 1300 + (leaves ? 1 : kPageTokens));
  }
}

TEST(Reuse, ChoicesShareTheirPromptEvenWithTheCacheOff) {
  for (const CacheMode mode : {CacheMode::Off, CacheMode::Live}) {
    for (const int max_tokens : {1, 20}) {
      Simulation sim({.cache_mode = mode});
      sim.add_default_model(50);
      const RequestReport report = sim.complete({.prompt = fresh(0, 1000), .max_tokens = max_tokens, .choices = 8});
      EXPECT_EQ(computed(sim), 999 + 8 * max_tokens);
      EXPECT_EQ(report.cached_tokens + report.preemptions, 0);
    }
  }
}

TEST(Snapshots, EvictedPagesComeBack) {
  Simulation sim;
  sim.add_default_model(20);
  sim.complete({.prompt = fresh(0, 600)});
  EXPECT_TRUE(sim.store.empty()) << "nothing has left the pool";
  sim.complete({.prompt = fresh(1, 640)});
  EXPECT_EQ(sim.complete({.prompt = fresh(0, 610)}).restored_tokens, 600);
}

TEST(Snapshots, PagesAreWrittenThroughAndSurviveACrash) {
  Simulation sim({.write_through = true});
  sim.add_default_model(200);
  const RequestId id = sim.submit(fresh(0, 4096), 100);
  while (sim[id].choices[0].times.size() < 3) sim.step();

  Simulation after;
  restart(sim, after);
  EXPECT_EQ(after.complete({.prompt = fresh(0, 4096)}).restored_tokens, 4095);
  EXPECT_LT(after[1].first_token(), sim[id].first_token() / 20);

  Simulation other_model;
  restart(sim, other_model, "other");
  EXPECT_EQ(other_model.complete({.prompt = fresh(0, 4096)}).cached_tokens, 0);
}

TEST(Snapshots, ABusyStoreIsAskedAgainLater) {
  Simulation sim({.write_through = true});
  sim.add_default_model(20);
  sim.store_busy = true;
  sim.submit(fresh(0, 100), 1);
  sim.step();
  sim.step();
  const double refused_at = sim.now;
  EXPECT_GT(sim.step().wake_at.value(), refused_at);
  EXPECT_TRUE(sim.scheduler.has_unsaved_pages(0));
  sim.store_busy = false;
  sim.run();
  EXPECT_EQ(sim.store.size(), 4);
  EXPECT_FALSE(sim.scheduler.has_unsaved_pages(0));
}

TEST(Snapshots, WhatFailsToRestoreIsComputed) {
  Simulation sim({.cache_mode = CacheMode::Snapshot});
  sim.add_default_model(20);
  sim.complete({.prompt = fresh(0, 320)});
  std::erase_if(sim.store, [](const auto& entry) { return entry.second.first.slots[0] == fresh(0, 320)[96]; });
  EXPECT_EQ(sim.complete({.prompt = fresh(0, 320)}).restored_tokens, 96);
  EXPECT_EQ(sim.complete({.prompt = fresh(0, 320)}).restored_tokens, 319);
}

TEST(Snapshots, AStoreThatIsSlowerThanComputingIsLeftAlone) {
  Simulation sim({.cache_mode = CacheMode::Snapshot});
  sim.add_default_model(100);
  sim.restore_seconds = 1;
  sim.complete({.prompt = fresh(0, 1600)});
  EXPECT_GT(sim.complete({.prompt = fresh(0, 1600)}).restored_tokens, 0) << "it has to be timed first";
  EXPECT_EQ(sim.complete({.prompt = fresh(0, 1600)}).restored_tokens, 0);
}

TEST(Snapshots, RestoringKeepsToTheLatencyTarget) {
  Simulation sim({.cache_mode = CacheMode::Snapshot, .latency_target = 0.1});
  sim.add_default_model(200);
  sim.restore_seconds = 0.01;  // Five times what is assumed at first.
  sim.complete({.prompt = fresh(0, 4096)});
  const RequestId stream = sim.submit(fresh(1, 8), 60);
  sim.step();
  EXPECT_EQ(sim.complete({.prompt = fresh(0, 4096)}).restored_tokens, 4095);
  EXPECT_LT(sim[stream].worst_gap(), 0.1);
}

}  // namespace
}  // namespace tickwise::test
