#include <gmock/gmock.h>

#include <random>

#include "compiled.h"

namespace tickwise::test {
namespace {

Token any_allowed(const grammar::Guide::Mask& mask, std::mt19937& random) {
  while (true) {
    const auto token = static_cast<Token>(random() % tiny_tokenizer()->size());
    if (mask.allows(token)) return token;
  }
}

TEST(Guide, GuessesLeaveItsMasksUnchanged) {
  const Compiled compiled = schema(R"({"items": {"anyOf": [{"maxLength": 5}, {"minLength": 4, "maxLength": 9},
                                      {"pattern": "^[a-f]+$", "maxLength": 3}]}, "minItems": 30})");
  std::mt19937 random(3);
  grammar::Guide first = compiled.guide();
  std::vector<Token> tokens;
  std::vector<grammar::TokenBits> masks;
  while (tokens.size() < 150) {
    masks.push_back(first.mask().allowed);
    first.accept(tokens.emplace_back(any_allowed(first.mask(), random)));
  }
  grammar::Guide second = compiled.guide();
  for (std::size_t index = 0; index + 6 < tokens.size(); ++index) {
    if (random() % 2 == 0) {
      std::vector<Token> guesses(&tokens[index], &tokens[index + 6]);
      guesses[random() % 6] = static_cast<Token>(random() % 512);
      second.prepare(guesses);
    }
    ASSERT_EQ(second.mask().allowed, masks[index]) << index;
    second.accept(tokens[index]);
  }
}

// Whether text can be written in a chat that has one tool, f, without parameters.
bool may_write(ToolChoice choice, std::string_view prompt, std::string_view text) {
  const Chat chat{.tools = {{.name = "f"}}, .tool_use = {choice}};
  const AnswerFormat format = make_answer_format(chat, {std::string(prompt)}, call_syntaxes().front(),
                                                 find_thinking_syntax("<think>", nullptr));
  const auto compiled = grammar::Compiler(tiny_tokenizer()).compile({std::nullopt, format, {false}}).grammar;
  grammar::Guide guide(*compiled, format, tiny_tokenizer()->end_tokens(), grammar::Budget::share(*compiled, 1));
  for (const Token token : tiny_tokenizer()->encode({.text = std::string(text)}, false)) {
    if (!guide.mask().allows(token)) return false;
    guide.accept(token);
  }
  return true;
}

TEST(Guide, HoldsCallsAndLeavesTextAndThinkingFree) {
  const std::string call = "<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>";
  const std::string end = "<|im_end|>";
  EXPECT_TRUE(may_write(ToolChoice::Auto, "", "Just <tool text." + end));
  EXPECT_TRUE(may_write(ToolChoice::Auto, "", " <think>a <tool_call> of g?</think>Well. " + call + "\n" + call + end));
  EXPECT_FALSE(may_write(ToolChoice::Auto, "", "Well. <tool_call>\n{\"name\": \"g"));
  EXPECT_FALSE(may_write(ToolChoice::Auto, "", "<tool_call>" + end));
  EXPECT_FALSE(may_write(ToolChoice::Auto, "", "<tool_<|im_start|>call>x"));
  EXPECT_FALSE(may_write(ToolChoice::Auto, "", call + "More."));
  EXPECT_FALSE(may_write(ToolChoice::None, "", "Well. <tool_call>"));
  EXPECT_TRUE(may_write(ToolChoice::None, "", "Well. <tool_call" + end));
  EXPECT_FALSE(may_write(ToolChoice::Required, "", "Well."));
  EXPECT_TRUE(may_write(ToolChoice::Required, "", "<think>Hm.</think>\n\n" + call + end));
  EXPECT_FALSE(may_write(ToolChoice::Required, "<think>", "Hm." + end));
  EXPECT_FALSE(may_write(ToolChoice::Required, "<think>", "Hm.</think>\n\n<think>"));
}

TEST(Guide, SpellsForcedTextExactlyWithSentencePiece) {
  const auto tokenizer = load_tokenizer(open_model_files(test_data("llama.cpp/models/ggml-vocab-llama-spm.gguf")));
  for (const std::string text : {R"(name": ")", " and", "\n</think>\n\n", "</s>\n"}) {
    std::string spelled;
    for (const Token token : grammar::tokens_spelling(*tokenizer, text)) spelled += tokenizer->bytes(token);
    EXPECT_EQ(spelled, text);
  }
}

}  // namespace
}  // namespace tickwise::test
