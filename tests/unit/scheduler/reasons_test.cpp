#include <gmock/gmock.h>

#include "simulation.h"

namespace tickwise::test {
namespace {

std::optional<WaitReason> wait_of(const Simulation& sim, RequestId id) {
  return sim.scheduler.report(id).wait;
}

std::optional<CacheMiss> miss_of(Simulation& sim, std::vector<Token> prompt, std::string salt = "") {
  return sim.complete({.prompt = std::move(prompt), .cache_salt = std::move(salt)}).miss;
}

TEST(WaitReason, KvMemoryForARequestThatDoesNotFitAndAllBehindIt) {
  Simulation sim;
  sim.add_default_model(4);
  const RequestId first = sim.submit(fresh(0, 60), 30);
  sim.step();
  const RequestId large = sim.submit(fresh(1, 60), 30);
  const RequestId small = sim.submit({.prompt = fresh(2, 5), .priority = Priority::Low});
  sim.step();
  EXPECT_EQ(wait_of(sim, first), std::nullopt);
  EXPECT_EQ(wait_of(sim, large), WaitReason::KvMemory);
  EXPECT_EQ(wait_of(sim, small), WaitReason::KvMemory);
}

TEST(WaitReason, OtherPromptsOrTheLeaderOfASharedPrefix) {
  Simulation sim;
  sim.add_default_model(400);
  const RequestId leader = sim.submit(fresh(0, 2000), 1);
  const RequestId other = sim.submit(fresh(1, 3000), 1);
  sim.step();
  EXPECT_EQ(wait_of(sim, other), WaitReason::OtherPrompts);
  const RequestId follower = sim.submit({.prompt = fresh(0, 2000) + fresh(2, 9), .priority = Priority::High});
  sim.step();
  EXPECT_EQ(wait_of(sim, leader), std::nullopt);
  EXPECT_EQ(wait_of(sim, follower), WaitReason::SharedPrefix);
}

TEST(WaitReason, LatencyTargetWhenStreamsTakeMostOfTheStep) {
  Simulation sim({.latency_target = 0.04});
  sim.add_default_model(400);
  const RequestId stream = sim.submit(fresh(0, 5), 100);
  EXPECT_EQ(sim.step().latency_target, 0);
  sim.submit(fresh(1, 500), 1);
  const RequestId second = sim.submit(fresh(2, 600), 1);
  EXPECT_EQ(sim.step().latency_target, 0.04);
  EXPECT_EQ(wait_of(sim, second), WaitReason::LatencyTarget);
  sim.pause(stream, true);
  sim.step();
  EXPECT_EQ(wait_of(sim, stream), WaitReason::SlowReader);
}

TEST(WaitReason, BatchFullWhenStreamsTakeItsRows) {
  Simulation sim;
  ExecutorSpec spec = Machine().spec(100);
  spec.max_logit_rows = 2;
  sim.add_model(0, {.target = spec});
  for (const int name : {0, 1}) sim.submit(fresh(name, 5), 50);
  sim.step();
  const RequestId late = sim.submit(fresh(2, 5), 1);
  sim.step();
  EXPECT_EQ(wait_of(sim, late), WaitReason::BatchFull);
}

TEST(Miss, NamesTheFirstTokenThatDiffersAnywhereInAPage) {
  Simulation sim;
  sim.add_default_model(400);
  const std::vector<Token> text = fresh(0, 100);
  EXPECT_EQ(miss_of(sim, text), (CacheMiss{MissReason::Cold, 0}));
  EXPECT_EQ(miss_of(sim, text), std::nullopt);
  for (int at = 1; at < 99; ++at) {
    std::vector<Token> edited = text;
    ++edited[at];
    EXPECT_EQ(miss_of(sim, edited), (CacheMiss{MissReason::Diverged, at}));
  }
  EXPECT_EQ(miss_of(sim, text + fresh(1, 50)), std::nullopt) << "it only goes on where the cached text ends";
}

TEST(Miss, TellsEvictedFromColdWithinTheScopeOnly) {
  Simulation sim({.cache_mode = CacheMode::Live});
  sim.add_default_model(4);
  const std::vector<Token> text = fresh(0, 100);
  miss_of(sim, text);
  miss_of(sim, fresh(1, 60));  // Takes the last two of the text's four pages.
  EXPECT_EQ(sim.scheduler.pages(0).evictions(), 2);
  EXPECT_EQ(miss_of(sim, text), (CacheMiss{MissReason::Evicted, 64}));
  EXPECT_EQ(miss_of(sim, text, "other"), (CacheMiss{MissReason::Cold, 0})) << "while it is cached";
  EXPECT_EQ(miss_of(sim, text, "third"), (CacheMiss{MissReason::Cold, 0})) << "once it is evicted";
  EXPECT_EQ(miss_of(sim, text), (CacheMiss{MissReason::Evicted, 0}));

  miss_of(sim, fresh(2, 128));
  EXPECT_EQ(miss_of(sim, std::vector(text.begin(), text.begin() + 3) + fresh(3, 50)), (CacheMiss{MissReason::Cold, 0}))
      << "a few common opening tokens are no loss";
}

TEST(Miss, IsEvictedWhenTheStoreDropsASnapshotAndDisabledWithoutACache) {
  Simulation sim({.cache_mode = CacheMode::Snapshot});
  sim.add_default_model(10);
  miss_of(sim, fresh(0, 100));
  EXPECT_EQ(miss_of(sim, fresh(0, 97)), std::nullopt);
  for (const auto& [key, entry] : std::exchange(sim.store, {})) sim.scheduler.forget_snapshots({&entry.first, 1});
  EXPECT_EQ(miss_of(sim, fresh(0, 100)), (CacheMiss{MissReason::Evicted, 0}));

  Simulation off({.cache_mode = CacheMode::Off});
  off.add_default_model(10);
  EXPECT_EQ(miss_of(off, fresh(0, 100)), (CacheMiss{MissReason::Disabled, 0}));
}

}  // namespace
}  // namespace tickwise::test
