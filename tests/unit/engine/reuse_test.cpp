#include <gtest/gtest.h>

#include <fstream>

#include "harness.h"

namespace tickwise::test {
namespace {

TEST(Reuse, TheNextTurnReusesThePromptAndTheAnswerDespiteASideRequest) {
  EngineOptions options = tiny_options();
  options.models[0].kv_tokens = 512;
  options.cache_mode = CacheMode::Live;
  Engine engine(options);
  const std::vector<Token> prompt = random_tokens(300, 0);
  const Answer first = ask(engine, greedy(prompt, 60));
  EXPECT_EQ(first.usage().cached_tokens, 0);

  ask(engine, greedy(random_tokens(40, 1), 10));

  const Request next = greedy(joined(joined(prompt, first.tokens()), random_tokens(10, 2)), 10);
  const std::int64_t computed = engine.stats().computed_tokens;
  const Answer second = ask(engine, next);
  expect_same({second}, alone({next}));
  EXPECT_GE(second.usage().cached_tokens, 352);
  EXPECT_EQ(engine.stats().computed_tokens - computed, 370 - second.usage().cached_tokens + 9);
}

TEST(Reuse, RequestsThatArriveTogetherComputeTheirPrefixOnce) {
  std::vector<Request> requests(8);
  for (int i = 0; i < 8; ++i) requests[i] = greedy(joined(random_tokens(320, 0), random_tokens(5, i + 1)), 4);
  Simulation engine(tiny_options());
  expect_same(engine.run(requests), alone(requests));
  EXPECT_LT(engine.stats().computed_tokens, 2 * 320);
}

TEST(Reuse, ScopesShareNothing) {
  for (const CacheMode mode : {CacheMode::Live, CacheMode::Snapshot}) {
    EngineOptions options = tiny_options();
    options.cache_mode = mode;
    Simulation engine(options);
    const auto cached = [&](const Caller& caller, const std::string& salt) {
      Request request = greedy(random_tokens(100, 0), 2);
      request.caller = caller;
      request.cache_salt = salt;
      return engine.ask(request).usage().cached_tokens;
    };
    EXPECT_EQ(cached({"ann", "ab"}, ""), 0);
    EXPECT_EQ(cached({"ann", "ab"}, "salt"), 0);
    EXPECT_EQ(cached({"bob", "a"}, ""), 0);
    EXPECT_EQ(cached({"bob", "a"}, "b"), 0);
    EXPECT_GE(cached({"cy", "ab"}, ""), 96);
    EXPECT_GE(cached({"cy", "ab"}, "salt"), 96);
  }
}

TEST(Reuse, WhatLeftThePoolComesBackFromASnapshot) {
  const Request request = greedy(random_tokens(200, 0), 8);
  for (const CacheMode mode : {CacheMode::Live, CacheMode::LiveAndSnapshot}) {
    EngineOptions options = tiny_options();
    options.models[0].kv_tokens = 256;
    options.cache_mode = mode;
    Simulation engine(options);
    const Answer cold = engine.ask(request);
    engine.ask(greedy(random_tokens(250, 1), 4));
    const Answer again = engine.ask(request);
    expect_same({again}, {cold});
    EXPECT_EQ(again.usage().cached_tokens / 192, mode == CacheMode::Live ? 0 : 1);
  }
}

// One engine has served a request with a cache folder, and has been shut down.
class Restart : public ::testing::Test {
 protected:
  Restart() {
    options_.cache_dir = folder_.path() / "cache";
    Engine engine(options_);
    cold_ = ask(engine, request_);
  }

  TempDir folder_;
  EngineOptions options_ = tiny_options();
  Request request_ = seeded(random_tokens(330, 0), 8, 1);
  Answer cold_;
};

TEST_F(Restart, FindsThePromptOnDiskEvenUnderAnotherName) {
  std::filesystem::copy(options_.models[0].source, folder_.path() / "renamed");
  options_.models[0].source = folder_.path() / "renamed";
  const Answer warm = Simulation(options_).ask(request_);
  expect_same({warm}, {cold_});
  EXPECT_GE(warm.usage().cached_tokens, 320);
}

TEST_F(Restart, UsesNothingFromOtherWeightsOrSettings) {
  std::vector<EngineOptions> others(3, options_);
  others[0].models[0].source = fixture("models/tiny-draft");
  others[1].models[0].kv_type = KvType::Q8_0;
  others[2].models[0].quantize = Quantization::Q8_0;
  for (const EngineOptions& options : others) {
    const Answer answer = Simulation(options).ask(request_);
    expect_same({answer}, alone({request_}, options));
    EXPECT_EQ(answer.usage().cached_tokens, 0);
  }
}

TEST_F(Restart, ComputesWhatADamagedEntryHeld) {
  int files = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(options_.cache_dir)) {
    if (!entry.is_regular_file() || entry.file_size() < 4096 || ++files % 3 != 0) continue;
    std::fstream file(entry.path(), std::ios::in | std::ios::out | std::ios::binary);
    file.seekp(static_cast<std::streamoff>(entry.file_size() / 2)) << "damage";
  }
  ASSERT_GE(files, 10);
  const Answer answer = Simulation(options_).ask(request_);
  expect_same({answer}, {cold_});
  EXPECT_LT(answer.usage().cached_tokens, 320);
}

}  // namespace
}  // namespace tickwise::test
