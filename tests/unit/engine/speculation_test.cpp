#include <gmock/gmock.h>

#include <random>

#include "engine/ngram_drafter.h"
#include "harness.h"

namespace tickwise::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::vector<Token> guess(const std::vector<Token>& tokens) {
  return NgramDrafter(tokens).guess(8);
}

TEST(NgramDrafter, NeedsAMatchOfTwoTokens) {
  EXPECT_THAT(guess({1}), IsEmpty());
  EXPECT_THAT(guess({1, 2, 3, 4, 2}), IsEmpty());
  EXPECT_THAT(guess({1, 2, 3, 4, 5, 1, 2}), ElementsAre(3, 4));
}

TEST(NgramDrafter, TakesTheLongestMatchAndTheMostRecentOfEquals) {
  EXPECT_THAT(guess({9, 1, 2, 3, 4, 5, 6, 1, 2, 7, 8, 9, 1, 2}), ElementsAre(3, 4, 5, 6));
  EXPECT_THAT(guess({1, 2, 3, 4, 1, 2, 5, 6, 7, 1, 2}), ElementsAre(5, 6));
}

TEST(NgramDrafter, CarriesARepetitionOnPastTheEnd) {
  EXPECT_THAT(guess({1, 2, 1, 2, 1, 2}), ElementsAre(1, 2, 1, 2, 1, 2));
}

TEST(NgramDrafter, FollowsACopyThroughTextFullOfOnePair) {
  std::vector<Token> file;
  for (Token line = 10; line < 400; ++line) file.insert(file.end(), {line, line + 1000, 1, 2});
  NgramDrafter drafter(file);
  for (std::size_t copied = 1; copied < file.size(); ++copied) {
    drafter.append(file[copied - 1]);
    const std::vector<Token> guesses = drafter.guess(1);
    if (copied >= 2) {
      ASSERT_THAT(guesses, ElementsAre(file[copied])) << copied;
    }
  }
}

TEST(NgramDrafter, GrowsToTheIndexThatItWouldBuildAtOnce) {
  std::mt19937 random(1);
  std::vector<Token> tokens = {0};
  NgramDrafter grown(tokens);
  int guessed = 0;
  while (tokens.size() < 1200) {
    tokens.push_back(static_cast<Token>(random() % 24));
    grown.append(tokens.back());
    ASSERT_EQ(grown.guess(8), guess(tokens)) << tokens.size();
    guessed += guess(tokens).empty() ? 0 : 1;
  }
  EXPECT_GT(guessed, 500);
}

enum class Drafter { Ngram, NoisyModel, SameModel };

EngineOptions drafting(Drafter drafter) {
  EngineOptions options = tiny_options();
  options.speculate = Speculation::Auto;
  if (drafter == Drafter::NoisyModel) options.models[0].draft = fixture("models/tiny-draft");
  if (drafter == Drafter::SameModel) options.models[0].draft = options.models[0].source;
  return options;
}

TEST(Speculation, LeavesGreedyAndSampledAnswersUnchanged) {
  for (const Drafter drafter : {Drafter::Ngram, Drafter::NoisyModel}) {
    for (const float temperature : {0.0F, 0.3F}) {
      SCOPED_TRACE(::testing::Message() << "drafter " << static_cast<int>(drafter) << " at " << temperature);
      std::vector<Request> requests;
      for (int i = 0; i < 3; ++i) {
        Request request = seeded(random_tokens(30 + 25 * i, i), 150, i);
        request.sampling.temperature = temperature;
        request.sampling.repetition_penalty.reset();
        request.sampling.frequency_penalty = 0.01F;
        request.n = 1 + i / 2;
        requests.push_back(drafter == Drafter::Ngram ? repetitive(request) : request);
      }
      EngineOptions options = drafting(drafter);
      options.models[0].kv_tokens = 512;
      Simulation engine(options);
      expect_same(engine.run(requests), alone(requests));

      const EngineStats stats = engine.stats();
      EXPECT_GT(stats.accepted_tokens, 20);
      EXPECT_GT(stats.drafted_tokens, stats.accepted_tokens);
      EXPECT_GT(stats.preemptions, 0);
      expect_all_pages_back(stats);
    }
  }
}

// Variations of one request that end at each of a run of places, by the cap, a stop string and the end token.
std::vector<Request> endings() {
  Request base = greedy(random_tokens(20, 5), 60);
  base.ignore_eos = false;
  Engine engine(tiny_options());
  const std::vector<Token> tokens = ask(engine, base).tokens();
  std::vector<Request> requests;
  for (int place = 30; place < 40; ++place) {
    requests.push_back(base);
    requests.back().max_tokens = place;

    requests.push_back(base);
    requests.back().min_tokens = place;
    requests.back().sampling.logit_bias[kEndToken] = 100;

    requests.push_back(base);
    requests.back().min_tokens = place;
    requests.back().stop = {
        std::string(ModelText(open_model_files(fixture("models/tiny-llama")), {}).tokenizer().bytes(tokens[place]))};
  }
  return requests;
}

TEST(Speculation, AnAnswerMayEndAnywhereInADraftOfAnyLength) {
  const std::vector<Request> requests = endings();
  const std::vector<Answer> expected = alone(requests);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    ASSERT_EQ(expected[i].choices[0].finish_reason, i % 3 == 0 ? FinishReason::Length : FinishReason::Stop);
    ASSERT_EQ(expected[i].tokens().size(), 30 + i / 3 + (i % 3 == 0 ? 0 : 1));
  }
  for (int length = 0; length <= 8; ++length) {
    SCOPED_TRACE(::testing::Message() << "drafts of " << length);
    EngineOptions options = drafting(Drafter::SameModel);
    options.max_step_tokens = 1 + length;
    Simulation engine(options);
    for (std::size_t i = 0; i < requests.size(); ++i) expect_same({engine.ask(requests[i])}, {expected[i]});
    EXPECT_EQ(engine.most_logit_rows(), 1 + length);
    // The drafts are the model's own tokens, so those that were not accepted lay past an answer's end.
    EXPECT_EQ(engine.stats().drafted_tokens > engine.stats().accepted_tokens, length > 0);
    expect_all_pages_back(engine.stats());
  }
}

// The scheduler drafts neither past the cap nor, here, an end token. A choice must cope with both.
TEST(Speculation, AChoiceAcceptsNoGuessPastItsEnd) {
  const auto text = std::make_shared<const ModelText>(open_model_files(fixture("models/tiny-llama")), ModelOptions{});
  std::vector<Token> guesses = {100, 101, 103, 102};
  const auto drawn = [&](const Request& request) {
    std::vector<float> logits(5 * 512);
    for (int row = 0; row < 4; ++row) logits[row * 512 + guesses[row]] = 1;
    const PreparedRequest prepared = prepare_request(request, {.info = {.max_context = 100}, .text = text});
    std::vector<OutputToken> output;
    Choice(prepared, 0, Choice::Guessing::Off).advance(logits, guesses, output);
    return std::pair(output.size(), output.back().finish_reason);
  };
  Request request = greedy(random_tokens(3, 0), 10);
  EXPECT_THAT(drawn(request), ::testing::Pair(5, std::nullopt));
  guesses[2] = kEndToken;
  EXPECT_THAT(drawn(request), ::testing::Pair(3, std::nullopt));
  request.ignore_eos = false;
  EXPECT_THAT(drawn(request), ::testing::Pair(3, FinishReason::Stop));
  request.max_tokens = 2;
  EXPECT_THAT(drawn(request), ::testing::Pair(2, FinishReason::Length));
}

TEST(Speculation, OffDraftsNothing) {
  for (const Drafter drafter : {Drafter::Ngram, Drafter::SameModel}) {
    EngineOptions options = drafting(drafter);
    options.speculate = Speculation::Off;
    Simulation engine(options);
    engine.ask(repetitive(greedy(random_tokens(20, 0), 100)));
    EXPECT_EQ(engine.stats().drafted_tokens, 0);
  }
}

}  // namespace
}  // namespace tickwise::test
