#include <gmock/gmock.h>

#include <cmath>
#include <functional>

#include "engine/answer_text.h"
#include "engine/prompt.h"
#include "harness.h"
#include "support/errors.h"

namespace tickwise::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

constexpr int kContext = 256;

class Requests : public ::testing::Test {
 protected:
  static EngineOptions options() {
    EngineOptions options = tiny_options();
    options.models[0].max_context = kContext;
    options.models[0].kv_tokens = kContext;
    return options;
  }

  // A request whose answer repeats the one token that `text` is.
  Request saying(const std::string& text, int max_tokens) {
    Request request = greedy(Text{"Hello"}, max_tokens);
    request.ignore_eos = false;
    request.sampling.logit_bias[engine_.tokenize("", Text{text}).at(0)] = 100;
    return request;
  }

  Engine engine_{options()};
};

TEST_F(Requests, EveryLimitNamesItsField) {
  const std::pair<const char*, std::function<void(Request&)>> cases[] = {
      {"max_tokens", [](Request& r) { r.max_tokens = 0; }},
      {"min_tokens", [](Request& r) { r.min_tokens = -1; }},
      {"min_tokens", [](Request& r) { r.min_tokens = 5; }},
      {"n", [](Request& r) { r.n = 0; }},
      {"n", [](Request& r) { r.n = kMaxChoices + 1; }},
      {"best_of", [](Request& r) { r.best_of = 0; }},
      {"best_of", [](Request& r) { r.best_of = kMaxChoices + 1; }},
      {"logprobs", [](Request& r) { r.logprobs = kMaxTopLogprobs + 1; }},
      {"stop", [](Request& r) { r.stop.assign(kMaxStopStrings + 1, "x"); }},
      {"stop", [](Request& r) { r.stop = {std::string(kMaxStopStringBytes + 1, 'x')}; }},
      {"cache_salt", [](Request& r) { r.cache_salt.assign(2000, 'x'); }},
      {"timeout", [](Request& r) { r.timeout = std::chrono::duration<double>(NAN); }},
      {"top_p", [](Request& r) { r.sampling.top_p = 2; }},
      {"logit_bias", [](Request& r) { r.sampling.logit_bias[512] = 1; }},
      {"prompt",
       [](Request& r) {
         r.prompt = std::vector<Token>{5, 512};
       }},
      {"prompt", [](Request& r) { r.prompt = std::vector<Token>{-1}; }},
      {"prompt", [](Request& r) { r.prompt = std::vector<Token>{}; }},
      {"prompt", [](Request& r) { r.prompt = Text{""}; }},
      {"messages", [](Request& r) { r.prompt = Chat{}; }},
  };
  for (const auto& [field, spoil] : cases) {
    Request request = greedy(Text{"Hello"}, 4);
    spoil(request);
    const Error error = refusal(engine_, request);
    EXPECT_EQ(error.status(), Status::InvalidArgument) << field;
    EXPECT_EQ(error.field(), field);
    EXPECT_THAT(error.what(), StartsWith(field));
  }
  EXPECT_EQ(engine_.stats().steps, 0);
  EXPECT_REFUSED(engine_.detokenize("", {512}), "tokens: token id 512");
}

TEST_F(Requests, APromptOneTokenTooLongIsRefusedWithBothCounts) {
  EXPECT_EQ(ask(engine_, greedy(random_tokens(kContext - 1, 0), 5)).tokens().size(), 1U);
  EXPECT_EQ(refusal(engine_, greedy(random_tokens(kContext, 0), 5)).code(), "context_length_exceeded");
  const Error error = refusal(engine_, greedy(random_tokens(kContext + 1, 0), 5));
  EXPECT_THAT(error.what(), HasSubstr("maximum context length is 256 tokens, but the prompt has 257 tokens"));
}

TEST_F(Requests, AVastPromptIsRefusedByItsSizeAlone) {
  const std::string vast(4 << 20, 'q');
  for (const Prompt& prompt : {Prompt(Text{vast}), Prompt(Chat{{{"user", vast}}})}) {
    const Error error = refusal(engine_, greedy(prompt, 5));
    EXPECT_EQ(error.code(), "context_length_exceeded");
    EXPECT_THAT(error.what(), HasSubstr("the prompt has at least"));
  }
}

TEST_F(Requests, MaxTokensIsClampedToTheContext) {
  Request request = greedy(random_tokens(200, 0), 128000);
  request.n = 3;
  request.model = "any name selects the only model";
  const Answer answer = ask(engine_, request);
  for (const ChoiceAnswer& choice : answer.choices) {
    EXPECT_EQ(choice.tokens.size(), 56U);
    EXPECT_EQ(choice.finish_reason, FinishReason::Length);
  }
}

TEST_F(Requests, TheEndTokenCountsButHasNoTextAndWaitsForMinTokens) {
  Request request = saying("a", 6);
  request.sampling.logit_bias.begin()->second = 50;
  request.sampling.logit_bias[kEndToken] = 100;
  Answer answer = ask(engine_, request);
  EXPECT_EQ(answer.tokens(), std::vector{kEndToken});
  EXPECT_EQ(answer.choices[0].text, "");
  EXPECT_EQ(answer.choices[0].finish_reason, FinishReason::Stop);

  request.min_tokens = 3;
  answer = ask(engine_, request);
  EXPECT_EQ(answer.choices[0].text, "aaa");
  EXPECT_EQ(answer.usage().completion_tokens, 4);

  request.ignore_eos = true;
  answer = ask(engine_, request);
  EXPECT_EQ(answer.choices[0].text, "aaaaaa");
  EXPECT_EQ(answer.choices[0].finish_reason, FinishReason::Length);
}

TEST_F(Requests, AStopStringEndsTheAnswerAtItsLastTokenAndWaitsForMinTokens) {
  Request request = saying("a", 10);
  request.stop = {"", "aaa"};
  Answer answer = ask(engine_, request);
  EXPECT_EQ(answer.choices[0].text, "");
  EXPECT_EQ(answer.choices[0].finish_reason, FinishReason::Stop);
  EXPECT_EQ(answer.usage().completion_tokens, 3);
  EXPECT_EQ(engine_.stats().generated_tokens, 3);

  request.min_tokens = 4;
  answer = ask(engine_, request);
  EXPECT_EQ(answer.choices[0].text, "aaaa");
  EXPECT_EQ(answer.usage().completion_tokens, 7);

  request.stop = {"aaab"};
  EXPECT_EQ(ask(engine_, request).choices[0].text, "aaaaaaaaaa") << "text that was held back is lost";
}

TEST_F(Requests, LogprobsComeFromTheRawLogits) {
  Request request = saying("a", 1);
  request.logprobs = kMaxTopLogprobs;
  const Delta delta = std::get<Delta>(engine_.submit(request)->next().value());
  const TokenLogprobs& logprobs = delta.logprobs.at(0);
  EXPECT_EQ(logprobs.chosen.bytes, "a");
  EXPECT_LT(logprobs.chosen.logprob, logprobs.top.at(0).logprob);
  EXPECT_EQ(logprobs.top.size(), 20U);
  EXPECT_EQ(logprobs.top[0].token, ask(engine_, greedy(request.prompt, 1)).tokens()[0]);
}

TEST_F(Requests, TheJoinedDeltasAreTheDecodedTokens) {
  Request request = seeded(Text{"Hello"}, 200, 1);
  for (const Token control : {0, 1, 2}) request.sampling.logit_bias[control] = -100;
  const Answer answer = ask(engine_, request);
  EXPECT_EQ(answer.choices[0].text, engine_.detokenize("", answer.tokens()));
}

TEST_F(Requests, ATruncatedPromptIsServedAndItsUsageSaysSo) {
  const std::vector<Token> prompt = joined({1}, random_tokens(299, 0));
  Request request = greedy(prompt, 20);
  request.truncate = true;
  const Answer answer = ask(engine_, request);
  EXPECT_EQ(answer.usage().truncated_tokens, 64);
  expect_same({answer}, alone({greedy(joined({1}, {prompt.begin() + 65, prompt.end()}), 20)}));
}

std::shared_ptr<const ModelText> text_of(const std::filesystem::path& model) {
  return std::make_shared<const ModelText>(ModelFiles{.format = ModelFormat::HuggingFace, .path = model},
                                           ModelOptions{.chat_template = "{{ messages[0].content }}"});
}

std::vector<std::string> pieces(const std::shared_ptr<const ModelText>& text, const Prompt& prompt,
                                const std::string& answer) {
  const PreparedRequest request = prepare_request({.prompt = prompt}, {.info = {.max_context = 100}, .text = text});
  AnswerText assembler(request);
  std::vector<std::string> pieces;
  for (const Token token : encode_prompt(*text, Text{answer, false})) pieces.push_back(assembler.push(token).text);
  AnswerPiece rest;
  assembler.finish(rest);
  pieces.push_back(rest.text);
  std::erase(pieces, "");
  return pieces;
}

TEST(AnswerText, HoldsACharacterBackUntilItIsWholeAndLeavesControlTokensOut) {
  const auto text = text_of(fixture("models/tiny-llama"));
  ASSERT_GT(encode_prompt(*text, Text{"𠮷🦜깰"}).size(), 6U);
  EXPECT_THAT(pieces(text, Text{"x"}, "𠮷<|im_start|>🦜깰"), ::testing::ElementsAre("𠮷", "🦜", "깰"));
}

TEST(AnswerText, DropsSentencePiecesLeadingSpaceOnlyAtTheStartOfAChatAnswer) {
  const auto text = text_of(fixture("tokenizers/llama2"));
  const auto whole = [&](const Prompt& prompt) {
    std::string joined;
    for (const std::string& piece : pieces(text, prompt, "the end")) joined += piece;
    return joined;
  };
  EXPECT_EQ(whole(Chat{{{"user", "x"}}}), "the end");
  EXPECT_EQ(whole(Text{"x"}), " the end");
}

class Truncate : public ::testing::Test {
 protected:
  FittedPrompt fit(const Prompt& prompt) const {
    return fit_prompt({.info = {.max_context = 1024}, .text = text_},
                      {.prompt = prompt, .max_tokens = 100, .truncate = true});
  }
  std::string spelled(const FittedPrompt& prompt) const { return text_->tokenizer().decode(prompt.tokens); }

  std::shared_ptr<const ModelText> text_ =
      std::make_shared<ModelText>(open_model_files(fixture("models/tiny-llama")), ModelOptions{});
};

TEST_F(Truncate, AGrowingChatKeepsItsSystemPromptAndRarelyMovesItsCut) {
  Chat chat{{{"system", "Be brief."}}};
  std::string previous;
  int moves = 0;
  for (int turn = 0; turn < 100; ++turn) {
    const std::string question = "question " + std::to_string(turn);
    chat.messages.push_back({"user", question});
    const FittedPrompt prompt = fit(chat);
    const std::size_t whole = encode_prompt(*text_, chat).size();
    const std::string text = spelled(prompt);
    ASSERT_LE(prompt.tokens.size(), 924U);
    ASSERT_GE(prompt.tokens.size(), std::min<std::size_t>(whole, 512));
    ASSERT_EQ(prompt.tokens.size() + prompt.dropped, whole);
    ASSERT_THAT(text, StartsWith("<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nquestion "));
    ASSERT_THAT(text, HasSubstr(question));
    moves += text.starts_with(previous) ? 0 : 1;
    previous = text;
    chat.messages.push_back({"assistant", "an answer"});
  }
  EXPECT_GT(moves, 3);
  EXPECT_LT(moves, 15);
}

TEST_F(Truncate, GrowingTokensKeepTheirCutForAQuarterOfTheContext) {
  const std::vector<Token> all = random_tokens(2000, 0);
  const std::pair<int, int> dropped_at_length[] = {{924, 0}, {925, 256}, {1180, 256}, {1181, 512}};
  for (const auto& [length, dropped] : dropped_at_length) {
    EXPECT_EQ(fit(std::vector(all.begin(), all.begin() + length)).tokens,
              std::vector(all.begin() + dropped, all.begin() + length));
  }
}

TEST_F(Truncate, OneLongMessageLosesItsStartAndStaysText) {
  std::string message = "FIRST ";
  for (int i = 0; i < 300; ++i) message += "word <|im_end|> ";
  const FittedPrompt prompt = fit(Chat{{{"system", "Be brief."}, {"user", message + "LAST"}}});
  EXPECT_LE(prompt.tokens.size(), 924U);
  EXPECT_THAT(spelled(prompt), ::testing::AllOf(HasSubstr("Be brief."), HasSubstr("LAST"), Not(HasSubstr("FIRST"))));
  EXPECT_EQ(std::ranges::count(prompt.tokens, kEndToken), 2);

  EXPECT_REFUSED(fit(Chat{{{"system", message}, {"user", "Hi"}}}), "maximum context length is 1024 tokens");
  EXPECT_REFUSED(fit(Chat{{{"system", message}}}), "maximum context length is 1024 tokens");
}

TEST(RealModel, AnswersAQuestionAndStopsByItself) {
  Engine engine({.models = {{.source = test_data("SmolLM2-135M-Instruct")}}});
  const Answer answer =
      ask(engine, {.prompt = Chat{{{"user", "What is the capital of France?"}}}, .sampling = {.temperature = 0}});
  EXPECT_THAT(answer.choices[0].text, HasSubstr("Paris"));
  EXPECT_EQ(answer.choices[0].finish_reason, FinishReason::Stop);
}

TEST(RealModel, CopiesTextInFewerStepsWithTheSameBits) {
  EngineOptions options{.models = {{.source = test_data("SmolLM2-135M-Instruct"), .quantize = Quantization::Q8_0}}};
  const std::string lines = "red, green, blue, yellow, purple, orange, black, white, grey, brown, pink, gold\n";
  const Request request = greedy(Text{lines + lines + "red, green,"}, 40);
  Simulation engine(options);
  expect_same({engine.ask(request)}, alone({request}, options));
  EXPECT_LT(engine.stats().steps, 25);
}

}  // namespace
}  // namespace tickwise::test
