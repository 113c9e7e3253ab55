// Models that keep state for each sequence outside their pages: recurrent layers, and sliding windows in rings.

#include <gmock/gmock.h>

#include "harness.h"
#include "support/families.h"

namespace tickwise::test {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;

// Like Qwen3.5's, it opens the thinking itself, and leaves that of earlier turns out.
constexpr const char* kDropsOldThinking =
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n<think>\n";

// Like Gemma 3's, it has no turn for a system message.
constexpr const char* kNoSystemRole =
    "{% for m in messages if m.role != 'system' %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}<|im_start|>";

std::string numbers(int first, int count) {
  std::string text;
  for (int number = first; number < first + count; ++number) text += std::to_string(number % 10) + " is";
  return text;
}

class WithState : public ::testing::TestWithParam<std::string> {
 protected:
  WithState() {
    options_.max_step_tokens = 64;
    options_.models[0].max_context = 4096;
  }

  // Without rings, where the model has windows.
  std::vector<Answer> expected(const std::vector<Request>& requests) const {
    EngineOptions options = options_;
    options.models[0].max_context = 2048;
    return alone(requests, options);
  }

  EngineOptions options_ = tiny_options(GetParam());
};

TEST_P(WithState, DifferingQuestionsShareALongSystemPrompt) {
  for (const char* chat_template : {kDropsOldThinking, kNoSystemRole}) {
    SCOPED_TRACE(chat_template);
    options_.models[0].chat_template = chat_template;
    const std::string system = numbers(0, 250);
    const int shared = static_cast<int>(Engine(options_).tokenize("", Text{system}).size());
    ASSERT_GE(shared, 500);
    std::vector<Request> requests;
    for (const char* question : {"Why is it so?", "How many are there?", "Who wrote them all?"}) {
      requests.push_back(greedy(Chat{{{"system", system}, {"user", question}}}, 4));
    }
    Simulation engine(options_);
    ASSERT_GT(engine.info().state_slots, 0);
    const std::vector<Answer> answers = {engine.ask(requests[0]), engine.ask(requests[1]), engine.ask(requests[2])};
    expect_same(answers, expected(requests));
    EXPECT_GE(answers[1].usage().cached_tokens, shared);
    EXPECT_GE(answers[2].usage().cached_tokens, shared);
    EXPECT_LT(engine.stats().computed_tokens, shared + 150);
  }
}

TEST_P(WithState, AChatWhoseTemplateDropsOldThinkingReusesItsEarlierTurns) {
  options_.models[0].chat_template = kDropsOldThinking;
  Simulation engine(options_);
  Chat chat;
  int previous_prompt = 0;
  for (int turn = 0; turn < 4; ++turn) {
    chat.messages.push_back({"user", numbers(turn, 30)});
    const Answer answer = engine.ask(greedy(chat, 6));
    expect_same({answer}, expected({greedy(chat, 6)}));
    // All but the generation prompt, which has a token for each of its bytes at most.
    EXPECT_GE(answer.usage().cached_tokens, previous_prompt - 20) << "turn " << turn;
    previous_prompt = answer.usage().prompt_tokens;
    chat.messages.push_back({"assistant", "Let me see.</think>It is so."});
  }
}

TEST_P(WithState, AReceiptSaysWhenThePagesWereThereButNoState) {
  const std::vector<Token> shared = random_tokens(150, 0);
  std::vector<Request> requests(3);
  for (int i = 0; i < 3; ++i) requests[i] = greedy(joined(shared, random_tokens(40, i + 1)), 2);
  Simulation engine(options_);
  const std::vector<Answer> answers = {engine.ask(requests[0]), engine.ask(requests[1]), engine.ask(requests[2])};
  expect_same(answers, expected(requests));
  EXPECT_EQ(answers[0].receipt().cache.miss.value().reason, MissReason::Cold);
  EXPECT_EQ(answers[1].receipt().cache.miss.value().reason, MissReason::NoState);
  EXPECT_EQ(answers[1].usage().cached_tokens, 0);
  // The second request showed where prompts part.
  EXPECT_GE(answers[2].usage().cached_tokens, 128);
}

TEST_P(WithState, SixteenStreamsRunTogetherAndOneSlotServesThemInTurn) {
  std::vector<Request> requests(16);
  for (int i = 0; i < 16; ++i) requests[i] = seeded(random_tokens(3, i), 16, i);
  requests[0].n = 2;
  const std::vector<Answer> answers = expected(requests);
  for (const std::optional<int> slots : {std::optional<int>(), std::optional(1)}) {
    options_.models[0].state_slots = slots;
    Simulation engine(options_);
    expect_same(engine.run(requests), answers);
    int most_rows = 0;
    for (const Timing& batch : engine.batches()) most_rows = std::max(most_rows, batch.shape.logit_rows);
    EXPECT_EQ(most_rows, slots ? 1 : 17);
  }
}

// The draft model is as deep as its target, with the same kind of state. Sampling makes its guesses wrong at times.
TEST_P(WithState, ItDraftsAndIsDraftedFor) {
  const std::vector<Request> requests = {seeded(random_tokens(40, 0), 50, 0), greedy(random_tokens(9, 1), 50)};
  const std::vector<Answer> answers = expected(requests);
  options_.speculate = Speculation::Auto;
  options_.models[0].draft = options_.models[0].source;
  Simulation engine(options_);
  expect_same(engine.run(requests), answers);
  const EngineStats stats = engine.stats();
  EXPECT_GT(stats.drafted_tokens, stats.accepted_tokens);
  // A draft model whose state was not rolled back would guess wrong for the greedy request too.
  const auto [drafted, accepted] = engine.ask(requests[1]).receipt().speculation;
  EXPECT_GT(drafted, 20);
  EXPECT_EQ(accepted, drafted);
}

TEST_P(WithState, AFailedBatchLeavesNoBadStateBehind) {
  const Request request = greedy(random_tokens(150, 0), 8);
  Simulation engine(options_);
  std::unique_ptr<Generation> doomed = engine.submit(request);
  engine.step();
  engine.fail_next_batch();
  EXPECT_EQ(engine.finish(std::move(doomed)).status(), Status::Unknown);
  expect_same({engine.ask(request)}, expected({request}));
}

INSTANTIATE_TEST_SUITE_P(Tiny, WithState, ::testing::Values("qwen35", "gemma3"), family_test_name);

// The bytes that one sequence holds once it has so many tokens.
std::uint64_t bytes_in_use(const EngineOptions& options, int tokens) {
  Simulation engine(options);
  const std::unique_ptr<Generation> generation = engine.submit(greedy(random_tokens(tokens, 0), 4));
  while (engine.stats().generated_tokens == 0) engine.step();
  const ModelInfo& info = engine.info();
  return engine.stats().pages_in_use * kPageTokens * info.kv_bytes_per_token +
         info.memory.state_slots / std::max(1, info.state_slots);
}

TEST(Windows, TakeNoMoreMemoryAsTheContextGrows) {
  EngineOptions options = tiny_options("gemma2");  // Two of its three layers have a window.
  options.models[0].max_context = 1024;
  const auto growth = [&] { return bytes_in_use(options, 640) - bytes_in_use(options, 320); };
  const std::uint64_t without_rings = growth();
  EXPECT_THAT(inspect_model(options).notes, Contains(HasSubstr("layers keep their old pages")));
  options.max_step_tokens = 64;
  EXPECT_LT(growth(), without_rings / 2);
}

TEST(Windows, SnapshotsWithRingsAreNotUsedWithout) {
  const TempDir folder;
  EngineOptions options = tiny_options("gemma2");
  options.cache_dir = folder.path();
  options.max_step_tokens = 64;
  const Request request = greedy(random_tokens(100, 0), 4);
  const Answer first = Simulation(options).ask(request);
  options.models[0].max_context = 128;
  const Answer second = Simulation(options).ask(request);
  expect_same({second}, {first});
  EXPECT_EQ(second.receipt().cache.miss.value().reason, MissReason::Cold);
}

}  // namespace
}  // namespace tickwise::test
