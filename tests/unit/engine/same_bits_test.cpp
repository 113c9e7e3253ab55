#include <gtest/gtest.h>

#include <numeric>
#include <set>

#include "harness.h"
#include "repetitive_requests.h"
#include "support/families.h"

namespace tickwise::test {
namespace {

// Prompts on both sides of page boundaries, some with a prefix in common, greedy and sampled.
std::vector<Request> mixed_requests() {
  const std::vector<Token> shared = random_tokens(75, 1);
  std::vector<Request> requests;
  for (const int length : {1, 31, 32, 33, 140}) {
    requests.push_back(greedy(random_tokens(length, length), 20));
    requests.push_back(seeded(joined(shared, random_tokens(length, length)), 20, length));
  }
  requests.push_back(requests.back());
  requests.back().n = 3;
  return requests;
}

TEST(SameBits, InACrowdAtAnyChunkSizeAndThreadCount) {
  const std::vector<Request> requests = mixed_requests();
  const std::vector<Answer> expected = alone(requests);
  for (const auto& [step_tokens, threads] : {std::pair{1, 1}, {7, 2}, {32, 3}, {1024, 2}}) {
    SCOPED_TRACE(::testing::Message() << step_tokens << " tokens a step on " << threads << " threads");
    EngineOptions options = tiny_options();
    options.max_step_tokens = step_tokens;
    options.threads = threads;
    options.speculate = Speculation::Auto;
    Engine engine(options);
    expect_same(ask_together(engine, requests), expected);
    expect_all_pages_back(engine.stats());
  }
}

TEST(SameBits, InEveryCacheModeWithBothKvTypes) {
  const std::vector<Request> requests = mixed_requests();
  std::vector<std::vector<Answer>> expected;
  for (const KvType kv_type : {KvType::F16, KvType::Q8_0}) {
    EngineOptions options = tiny_options();
    options.models[0].kv_type = kv_type;
    options.models[0].kv_tokens = 512;
    expected.push_back(alone(requests, options));
    for (const CacheMode mode : {CacheMode::Off, CacheMode::Live, CacheMode::Snapshot, CacheMode::LiveAndSnapshot}) {
      SCOPED_TRACE(::testing::Message() << "mode " << static_cast<int>(mode) << ", KV " << static_cast<int>(kv_type));
      options.cache_mode = mode;
      Simulation engine(options);
      expect_same(engine.run(requests), expected.back());
      const std::vector<Answer> again = engine.run(requests);
      expect_same(again, expected.back());
      EXPECT_EQ(again.back().usage().cached_tokens > 0, mode != CacheMode::Off);
      expect_all_pages_back(engine.stats());
    }
  }
  EXPECT_NE(expected[0][0].choices, expected[1][0].choices) << "the KV type had no effect";
}

TEST(SameBits, ForQuantisedWeights) {
  const std::vector<Request> requests = mixed_requests();
  EngineOptions options = tiny_options("mixed-Q4_K_M.gguf");
  options.models[0].kv_tokens = 512;
  options.max_step_tokens = 19;
  expect_same(Simulation(options).run(requests), alone(requests, options));
}

class SameBitsFor : public ::testing::TestWithParam<std::string> {};

TEST_P(SameBitsFor, ChunksCrowdsThreadsHitsPreemptionsAndDrafts) {
  const std::vector<Request> requests = repetitive_requests();
  EngineOptions options = tiny_options(GetParam());
  const std::vector<Answer> expected = alone(requests, options);
  options.speculate = Speculation::Auto;
  options.threads = 3;
  options.max_step_tokens = 19;
  options.models[0].kv_tokens = 448;
  Simulation engine(options);
  const std::vector<Answer> answers = engine.run(requests);
  expect_same(answers, expected);

  const EngineStats stats = engine.stats();
  EXPECT_TRUE(std::ranges::any_of(answers, [](const Answer& answer) { return answer.usage().cached_tokens > 0; }));
  EXPECT_GT(stats.preemptions, 0);
  EXPECT_GT(stats.accepted_tokens, 0);
  EXPECT_GT(stats.drafted_tokens, stats.accepted_tokens);
  expect_all_pages_back(stats);
}

// Pages of layers that differ in size must survive a snapshot too, and so must rings and recurrent state.
TEST_P(SameBitsFor, AGgufFileWithAnEightBitCacheRestoredFromSnapshotsAndAfterARestart) {
  const std::vector<Token> shared = random_tokens(70, 1);
  std::vector<Request> requests = {greedy(shared, 4), seeded(joined(shared, random_tokens(9, 2)), 4, 0)};
  requests.back().n = 3;
  EngineOptions options = tiny_options(gguf_of(GetParam()));
  options.models[0].kv_type = KvType::Q8_0;
  options.models[0].kv_tokens = 288;
  const std::vector<Answer> expected = alone(requests, options);
  options.cache_mode = CacheMode::Snapshot;
  options.max_step_tokens = 32;  // Or a ring would be longer than the context.
  const auto expect_a_hit = [&](const std::vector<Answer>& answers) {
    expect_same(answers, expected);
    EXPECT_EQ(answers.back().receipt().cache.source, CacheSource::Snapshot);
  };
  Simulation engine(options);
  expect_same(engine.run(requests), expected);
  expect_a_hit(engine.run(requests));

  const TempDir folder;
  options.cache_dir = folder.path();
  expect_same(Simulation(options).run(requests), expected);
  expect_a_hit(Simulation(options).run(requests));
}

INSTANTIATE_TEST_SUITE_P(Tiny, SameBitsFor, tiny_families(), family_test_name);

TEST(SameBits, WhenFourLongAnswersShareAPoolThatHoldsOne) {
  std::vector<Request> requests(4);
  for (int i = 0; i < 4; ++i) requests[i] = seeded(random_tokens(400, i), 1100, i);
  const std::vector<Answer> expected = alone(requests);
  for (const CacheMode mode : {CacheMode::Off, CacheMode::LiveAndSnapshot}) {
    EngineOptions options = tiny_options();
    options.models[0].kv_tokens = 2048;
    options.cache_mode = mode;
    Simulation engine(options);
    expect_same(engine.run(requests), expected);
    EXPECT_GT(engine.stats().preemptions, 0);
    expect_all_pages_back(engine.stats());
  }
}

TEST(SameBits, ForManyChatsUnderEvictionAndCancellation) {
  EngineOptions options = tiny_options();
  options.models[0].kv_tokens = 768;
  options.cache_size = 256 << 10;
  Simulation engine(options);

  // The chats differ in one code word in the middle of a page, and in nothing after it.
  std::vector<std::vector<Token>> chats(16, random_tokens(90, 0));
  for (int i = 0; i < 16; ++i) chats[i][45] = 100 + i;
  int cached = 0;
  for (int turn = 0; turn < 3; ++turn) {
    std::vector<Request> requests;
    std::vector<std::unique_ptr<Generation>> leavers;
    for (std::vector<Token>& chat : chats) {
      chat = joined(chat, random_tokens(11, turn + 1));
      requests.push_back(greedy(chat, 24));
      if (requests.size() % 3 == 0) leavers.push_back(engine.submit(seeded(chat, 200, turn)));
    }
    while (!leavers.empty()) {
      engine.step();
      leavers.pop_back();
    }
    const std::vector<Answer> answers = engine.run(requests);
    expect_same(answers, alone(requests));
    for (std::size_t i = 0; i < chats.size(); ++i) {
      chats[i] = joined(chats[i], answers[i].tokens());
      cached += answers[i].usage().cached_tokens;
    }
  }
  EXPECT_GT(cached, 48 * 32);
  expect_all_pages_back(engine.stats());
}

TEST(Choices, DifferFromEachOtherAndComputeThePromptOnce) {
  Request request = seeded(random_tokens(200, 0), 10, 7);
  const Answer single = alone({request})[0];
  request.n = 8;
  Simulation engine(tiny_options());
  const Answer answer = engine.ask(request);

  EXPECT_EQ(answer.choices[0], single.choices[0]);
  std::set<std::vector<Token>> distinct;
  for (const ChoiceAnswer& choice : answer.choices) distinct.insert(choice.tokens);
  EXPECT_EQ(distinct.size(), 8U);
  EXPECT_EQ(answer.usage().prompt_tokens, 200);
  EXPECT_EQ(answer.usage().completion_tokens, 80);
  EXPECT_LT(engine.stats().computed_tokens, 2 * 200);
}

TEST(Choices, BestOfReturnsThoseWithTheHighestMeanLogprob) {
  Engine engine(tiny_options());
  Request request = seeded(random_tokens(20, 0), 12, 3);
  request.logprobs = 0;
  request.n = 6;
  std::vector<ChoiceAnswer> all = ask(engine, request).choices;
  std::ranges::sort(all, std::greater(), [](const ChoiceAnswer& choice) {
    return std::accumulate(choice.logprobs.begin(), choice.logprobs.end(), 0.0);
  });

  request.n = 2;
  request.best_of = 6;
  const Answer best = ask(engine, request);
  EXPECT_EQ(best.choices, std::vector(all.begin(), all.begin() + 2));
  EXPECT_EQ(best.usage().completion_tokens, 72);

  request.logprobs.reset();
  const Answer without_logprobs = ask(engine, request);
  EXPECT_EQ(without_logprobs.tokens(), all[0].tokens);
  EXPECT_TRUE(without_logprobs.choices[0].logprobs.empty());
}

TEST(Choices, WithoutASeedDifferFromRequestToRequest) {
  Engine engine(tiny_options());
  Request request = seeded(random_tokens(20, 0), 40, 0);
  request.sampling.seed.reset();
  EXPECT_NE(ask(engine, request).tokens(), ask(engine, request).tokens());
}

}  // namespace
}  // namespace tickwise::test
