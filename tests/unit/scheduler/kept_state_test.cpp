#include <gtest/gtest.h>

#include "simulation.h"

namespace tickwise::test {
namespace {

constexpr std::array kCachingModes = {CacheMode::Live, CacheMode::Snapshot, CacheMode::LiveAndSnapshot};

struct Stateful : Simulation {
  explicit Stateful(const SchedulerOptions& options = {}, int slots = 32, int pages = 400) : Simulation(options) {
    add_model(0, {.target = Machine().spec(pages, slots)});
  }
  std::int64_t computed() const { return totals.computed_tokens; }
};

// The system prompt is followed by the user's header, of 3 tokens, and the prompt ends with the assistant's, of 5.
Submission question(int name, int system_tokens = 3000) {
  return {.prompt = fresh(0, system_tokens + 3) + fresh(name, 40) + fresh(99, 5),
          .max_tokens = 10,
          .boundaries = {system_tokens, system_tokens + 43}};
}

TEST(KeptState, ALongSystemPromptIsComputedOnceForDifferingQuestions) {
  for (const CacheMode mode : kCachingModes) {
    Stateful sim({.cache_mode = mode}, 8);
    EXPECT_EQ(sim.complete(question(1)).miss, (CacheMiss{MissReason::Cold, 0}));
    for (int name = 2; name <= 20; ++name) {
      const RequestReport report = sim.complete(question(name));
      EXPECT_EQ(report.cached_tokens, 3000);
      EXPECT_EQ(report.restored_tokens, mode == CacheMode::Snapshot ? 3000 : 0);
      EXPECT_EQ(report.miss, (CacheMiss{MissReason::Diverged, 3003}));
    }
    EXPECT_EQ(sim.computed(), 3000 + 20 * (48 + 9));
  }
}

TEST(KeptState, AChatWhoseTemplateDropsOldThinkingGoesOnFromTheLastAssistantTurn) {
  for (const CacheMode mode : kCachingModes) {
    Stateful sim({.cache_mode = mode});
    std::vector<Token> history = fresh(0, 500);
    std::vector<int> boundaries;
    for (int turn = 1; turn <= 8; ++turn) {
      const int last_turn = boundaries.empty() ? 0 : boundaries.back();
      boundaries.push_back(static_cast<int>(history.size()));
      history = history + fresh(turn, 30);
      boundaries.push_back(static_cast<int>(history.size()));
      const std::vector<Token> opens_thinking = fresh(99, 2);
      EXPECT_EQ(
          sim.complete({.prompt = history + opens_thinking, .max_tokens = 50, .boundaries = boundaries}).cached_tokens,
          last_turn);
      history = history + fresh(50 + turn, 20);
    }
  }
}

TEST(KeptState, ThePromptsEndAndTheAnswersEndAreKept) {
  for (const CacheMode mode : kCachingModes) {
    for (const int length : {31, 32, 33, 34, 100}) {
      Stateful sim({.cache_mode = mode});
      sim.complete({.prompt = fresh(0, length), .max_tokens = 32});
      const RequestReport again = sim.complete({.prompt = fresh(0, length)});
      EXPECT_EQ(again.cached_tokens, length - 1);
      EXPECT_EQ(again.miss, std::nullopt);
      const RequestReport next = sim.complete({.prompt = sim[1].choices[0].tokens + fresh(1, 5)});
      EXPECT_EQ(next.cached_tokens, length + 31);
      EXPECT_EQ(next.miss, std::nullopt);
    }
  }
}

TEST(KeptState, RawPromptsLearnWhereTheyPart) {
  for (const CacheMode mode : kCachingModes) {
    Stateful sim({.cache_mode = mode});
    sim.complete({.prompt = fresh(0, 1001) + fresh(1, 40)});
    const RequestReport second = sim.complete({.prompt = fresh(0, 1001) + fresh(2, 40)});
    EXPECT_EQ(second.cached_tokens, 0);
    EXPECT_EQ(second.miss, (CacheMiss{MissReason::NoState, 1001}));
    const RequestReport third = sim.complete({.prompt = fresh(0, 1001) + fresh(3, 40)});
    EXPECT_EQ(third.cached_tokens, 1001);
    EXPECT_EQ(third.miss, (CacheMiss{MissReason::Diverged, 1001}));
  }
}

TEST(KeptState, RequestsThatArriveTogetherComputeTheirPrefixOnce) {
  for (const CacheMode mode : kCachingModes) {
    for (const int system_tokens : {50, 3000}) {
      for (const bool named : {false, true}) {
        Stateful sim({.cache_mode = mode}, 24, 200);
        for (int name = 1; name <= 16; ++name) {
          Submission request = question(name, system_tokens);
          if (!named) request.boundaries.clear();
          sim.submit(request);
        }
        sim.run();
        const int shared = system_tokens + (named ? 0 : 3);
        EXPECT_EQ(sim.computed(), shared + 16 * (system_tokens + 48 + 9 - shared));
      }
    }
  }
}

TEST(KeptState, AFollowerGoesOnFromWhereItsLeaderLeft) {
  Stateful sim;
  const RequestId leader = sim.submit(question(1));
  const RequestId follower = sim.submit(question(2));
  for (int step = 0; step < 3; ++step) sim.step();
  EXPECT_EQ(sim.scheduler.report(follower).wait, WaitReason::OtherPrompts);
  const std::int64_t done = sim.computed();
  sim.end(leader);
  sim.run();
  EXPECT_EQ(sim[follower].report->cached_tokens, done);
  EXPECT_EQ(sim.computed(), 3048 + 9);
}

TEST(KeptState, ChoicesShareThePromptEvenWithTheCacheOff) {
  for (const CacheMode mode : {CacheMode::Off, CacheMode::Live}) {
    Stateful sim({.cache_mode = mode}, 5);
    sim.complete({.prompt = fresh(0, 200), .max_tokens = 10, .choices = 4});
    EXPECT_EQ(sim.computed(), 199 + 4 * 10);
  }
}

TEST(KeptState, MoreChoicesThanSlotsTakeTurnsFromThePromptsState) {
  Stateful sim({.cache_mode = CacheMode::LiveAndSnapshot}, 4);
  sim.complete({.prompt = fresh(0, 200), .max_tokens = 10, .choices = 10});
  EXPECT_EQ(sim.computed(), 199 + 10 * 10);
}

TEST(KeptState, OneSlotServesEveryRequestInTurn) {
  Stateful sim({}, 1);
  for (int name = 1; name <= 4; ++name) sim.submit(question(name, 100));
  sim.step();
  EXPECT_EQ(sim.scheduler.report(4).wait, WaitReason::KvMemory);
  sim.run();
  for (RequestId id = 1; id <= 4; ++id) EXPECT_EQ(sim[id].choices[0].times.size(), 10);
  EXPECT_EQ(sim.computed(), 100 + 4 * (48 + 9));
}

TEST(KeptState, ASlotIsTakenFromAPausedOrALowerRequestWhichThenResumes) {
  for (const bool paused : {false, true}) {
    Stateful sim({}, 1);
    const RequestId first = sim.submit(fresh(0, 100), 50);
    for (int step = 0; step < 10; ++step) sim.step();
    sim.pause(first, paused);
    const RequestId second = sim.submit({.prompt = fresh(1, 100), .priority = paused ? Priority::Low : Priority::High});
    while (!sim[second].report) sim.step();
    sim.pause(first, false);
    sim.run();
    EXPECT_EQ(sim[first].report->preemptions, 1);
    EXPECT_EQ(sim.computed(), 149 + 100);
  }
}

TEST(KeptState, RequestsThatOutgrowThePoolResumeFromSnapshots) {
  Stateful sim({}, 8, 64);
  for (int name = 0; name < 4; ++name) sim.submit(fresh(name, 100), 1400);
  sim.run();
  EXPECT_GT(sim.totals.preemptions, 0);
  EXPECT_EQ(sim.computed(), 4 * 1499);
}

TEST(KeptState, RejectedGuessesAreTakenBackInBothModels) {
  Simulation plain;
  plain.add_default_model(50);
  plain.complete({.prompt = fresh(0, 100), .max_tokens = 300});
  for (const bool with_draft_model : {false, true}) {
    Simulation sim;
    sim.guess_quality = 0.8;
    ModelSpec spec{.target = Machine().spec(50, 4)};
    if (with_draft_model) spec.draft = Machine{0.03}.spec(50, 1);
    sim.add_model(0, spec);
    const RequestReport report = sim.complete({.prompt = fresh(0, 100), .max_tokens = 300});
    EXPECT_GT(report.accepted_tokens, 100);
    EXPECT_GT(report.drafted_tokens, report.accepted_tokens + 20);
    EXPECT_EQ(sim[1].choices[0].tokens, plain[1].choices[0].tokens);
    EXPECT_EQ(sim.complete({.prompt = sim[1].choices[0].tokens + fresh(1, 5)}).cached_tokens, 399);
  }
}

TEST(KeptState, TheLeastRecentlyUsedStateGoesFirst) {
  Stateful sim({.cache_mode = CacheMode::Live}, 6);
  const auto send = [&](int name) { return sim.complete({.prompt = fresh(name, 100)}); };
  // Each leaves two states: before its last token and after it.
  for (const int name : {1, 2, 3, 1, 4}) send(name);
  EXPECT_EQ(sim.scheduler.state_slots(0).cached, 6);
  EXPECT_EQ(send(1).cached_tokens, 99);
  EXPECT_EQ(send(2).miss, (CacheMiss{MissReason::NoState, 99}));
}

TEST(KeptState, OtherGroupsAndSaltsShareNothingEvenWhenTheyArriveTogether) {
  Stateful sim;
  for (int round = 0; round < 2; ++round) {
    sim.submit({.prompt = fresh(0, 80), .caller = {"ann", "a"}});
    sim.submit({.prompt = fresh(0, 80), .caller = {"bob", "b"}});
    sim.submit({.prompt = fresh(0, 80), .caller = {"bob", "b"}, .cache_salt = "salt"});
    sim.run();
    EXPECT_EQ(sim.computed(), 3 * (80 + round));
  }
  EXPECT_EQ(sim.complete({.prompt = fresh(0, 80), .caller = {"cy", "c"}}).miss, (CacheMiss{MissReason::Cold, 0}));
}

TEST(KeptState, StatesThatWereWrittenThroughSurviveARestartOrAreComputedAgain) {
  Stateful before({.write_through = true});
  before.complete(question(1));
  EXPECT_FALSE(before.scheduler.has_unsaved_pages(0));
  for (const bool damaged : {false, true}) {
    Stateful sim({.write_through = true});
    for (const auto& [key, entry] : before.store) {
      sim.scheduler.add_snapshots({&entry.first, 1});
      if (!damaged || !entry.first.is_state()) sim.store[key] = entry;
    }
    const RequestReport report = sim.complete(question(2));
    EXPECT_EQ(report.restored_tokens, damaged ? 0 : 3000);
    EXPECT_EQ(report.miss, (CacheMiss{damaged ? MissReason::NoState : MissReason::Diverged, 3003}));
    EXPECT_EQ(sim.complete(question(3)).cached_tokens, 3000);
  }
}

TEST(KeptState, OnlyAFewOfManyBoundariesEndAChunkAndNoneWithTheCacheOff) {
  for (const CacheMode mode : {CacheMode::Off, CacheMode::Live}) {
    Stateful sim({.cache_mode = mode});
    sim.submit({.prompt = fresh(0, 100), .boundaries = {0, 10, 20, 30, 40, 50, 50, 100, 500}});
    std::vector<int> ends;
    while (!sim.active.empty()) ends.push_back(sim.step().steps.at(0).work.at(0).segment().end_position());
    EXPECT_EQ(ends, mode == CacheMode::Off ? std::vector{100} : (std::vector{10, 40, 50, 99, 100}));
  }
}

TEST(KeptState, AFailedBatchLosesItsStateAndGoesOnFromAKeptOne) {
  Stateful sim;
  const RequestId id = sim.submit(fresh(0, 100), 20);
  for (int step = 0; step < 6; ++step) sim.step();
  sim.batch_fault_chance = 1;
  sim.step();
  sim.batch_fault_chance = 0;
  sim.run();
  EXPECT_EQ(sim[id].report->recomputed_tokens, 5);
}

}  // namespace
}  // namespace tickwise::test
