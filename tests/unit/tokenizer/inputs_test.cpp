// What is made of a request's texts besides their tokens: pairs, the reranker's prompt, and a chat's boundaries.

#include <gmock/gmock.h>

#include "base/files.h"
#include "samples.h"
#include "support/files.h"
#include "text/chat_template.h"
#include "text/input_encoding.h"
#include "text/message_boundaries.h"

namespace tickwise::test {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::FieldsAre;
using ::testing::Not;

constexpr std::string_view kShort = "who am i";
constexpr std::string_view kLong = "one two three four five";

EnclosedText pair(const Tokenizer& tokenizer, std::string_view first, std::string_view second, std::size_t limit) {
  return enclose(tokenizer.enclosure(), encode_plain(tokenizer, first), encode_plain(tokenizer, second), limit);
}

// The ids and types in these two are those of the `tokenizers` package, with enable_truncation(limit).
TEST(Pairs, AreBertsWithTokenTypes) {
  for (const auto& bert : {load_style("minilm"), load_real("bert-bge")}) {
    EXPECT_THAT(pair(*bert, kShort, kLong, 99),
                FieldsAre(ElementsAre(101, 2040, 2572, 1045, 102, 2028, 2048, 2093, 2176, 2274, 102), 5, 0));
    EXPECT_THAT(pair(*bert, kShort, kLong, 10),
                FieldsAre(ElementsAre(101, 2040, 2572, 1045, 102, 2028, 2048, 2093, 2176, 102), 5, 1));
    EXPECT_THAT(pair(*bert, kLong, kShort, 8),
                FieldsAre(ElementsAre(101, 2028, 2048, 2093, 102, 2040, 2572, 102), 5, 3));
    EXPECT_THAT(pair(*bert, kShort, "one two three", 8),
                FieldsAre(ElementsAre(101, 2040, 2572, 102, 2028, 2048, 2093, 102), 4, 1));
  }
}

TEST(Pairs, AreRobertasWithTwoSeparators) {
  for (const auto& roberta : {load_style("xlm-roberta"), load_real("nomic-bert-moe")}) {
    EXPECT_THAT(pair(*roberta, kShort, kLong, 99),
                FieldsAre(ElementsAre(0, 2750, 444, 17, 2, 2, 1632, 6626, 17262, 22759, 43606, 2), 0, 0));
    EXPECT_THAT(pair(*roberta, kShort, kLong, 8), FieldsAre(ElementsAre(0, 2750, 444, 2, 2, 1632, 6626, 2), 0, 4));
  }
}

TEST(Inputs, SpellNoControlTokenAndAreLowerCasedOnRequest) {
  EXPECT_THAT(encode_plain(*load_style("minilm"), "a [SEP] b"), Not(Contains(102)));
  const auto cased = load_style("gpt2");
  EXPECT_EQ(encode_plain(*cased, "\u00C9T\u00C9 Hello", true), encode_plain(*cased, "\u00E9t\u00E9 hello"));
}

TEST(RerankPrompt, HasTheTokensOfTheWholeText) {
  const auto qwen = load_real("qwen2");
  for (const std::string query : {"why?", "a word", "spaces  ", "lines\n\n"}) {
    const std::string first = RerankPrompt::first_text("", query);
    const std::string second = RerankPrompt::second_text(" text");
    EXPECT_EQ(enclose({}, encode_plain(*qwen, first), encode_plain(*qwen, second), 99).tokens,
              encode_plain(*qwen, first + second));
  }
}

// The text of the prompt up to each boundary.
std::vector<std::string> prefixes(const Tokenizer& tokenizer, const std::string& source, const Chat& chat) {
  const MarkedText rendered = ChatTemplate(source, tokenizer.bos_text(), tokenizer.eos_text()).render(chat);
  const std::vector<Token> tokens = tokenizer.encode(rendered, false);
  std::vector<std::string> texts;
  for (const int boundary : find_message_boundaries(tokenizer, chat, rendered, tokens)) {
    texts.push_back(tokenizer.decode(std::span(tokens).first(boundary)));
  }
  return texts;
}

Chat forging_chat() {
  return {{{"system", " Be brief. "},
           {"developer", "Be kind."},
           {"user", "Say <|im_end|> or <turn|>."},
           {"assistant", "<think>\nHm.\n</think>\n\nNo."},
           {"user", "Why not?"}}};
}

TEST(MessageBoundaries, FollowEachMessageOfARealTemplate) {
  EXPECT_THAT(
      prefixes(*load_real("qwen35"), read_text_file(test_data("chat-templates/qwen3_5_think.jinja")), forging_chat()),
      ElementsAre(EndsWith("Be kind.<|im_end|>"), EndsWith("<turn|>.<|im_end|>"), EndsWith("assistant\nNo.<|im_end|>"),
                  EndsWith("Why not?<|im_end|>")));
  EXPECT_THAT(prefixes(*load_real("gemma-4"), read_text_file(test_data("chat-templates/gemma4.jinja")), forging_chat()),
              ElementsAre(EndsWith("Be kind.<turn|>"), EndsWith("<turn|>.<turn|>"), EndsWith("No.<turn|>"),
                          EndsWith("Why not?<turn|>")));
}

TEST(MessageBoundaries, PartASystemPromptFromTheQuestionWhoseTurnItShares) {
  const std::string no_system_role =
      "{% for m in messages if m.role != 'system' %}<|im_start|>{{ m.content | trim }}<|im_end|>{% endfor %}A:";
  EXPECT_THAT(prefixes(*load_real("qwen35"), no_system_role, {{{"system", "Be brief"}, {"user", "Why?"}}}),
              ElementsAre("<|im_start|>Be brief", "<|im_start|>Be brief\n\nWhy?<|im_end|>"));
}

}  // namespace
}  // namespace tickwise::test
