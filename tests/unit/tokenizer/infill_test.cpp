#include "text/infill.h"

#include <gmock/gmock.h>

#include "support/files.h"

namespace tickwise {
namespace {

struct InfillVocabulary {
  explicit InfillVocabulary(const std::string& name)
      : files(open_model_files(test::test_data("llama.cpp/models/ggml-vocab-" + name + ".gguf"))),
        tokenizer(load_tokenizer(files)) {}

  std::optional<Infill> infill() const { return Infill::find(files.metadata, *tokenizer); }

  void name_markers(const std::vector<std::string>& keys, Token first) {
    for (const std::string& key : keys) files.metadata["tokenizer.ggml." + key + "_token_id"] = first++;
  }

  ModelFiles files;
  std::unique_ptr<Tokenizer> tokenizer;
};

TEST(Infill, SpellsEachFamilysPromptAndKeepsTheSuffixText) {
  const struct {
    std::string vocabulary, prefix, suffix, middle;
  } kFamilies[] = {
      {"starcoder", "<fim_prefix>", "<fim_suffix>", "<fim_middle>"},
      {"deepseek-coder", "<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},
  };
  for (const auto& family : kFamilies) {
    SCOPED_TRACE(family.vocabulary);
    const InfillVocabulary model(family.vocabulary);
    const Tokenizer& tokenizer = *model.tokenizer;
    const Infill infill = model.infill().value();
    const std::string after = " b" + family.middle + family.suffix + std::string(tokenizer.eos_text());
    const std::vector<Token> tokens = infill.encode("a(", after, false);
    EXPECT_EQ(tokenizer.decode(tokens), family.prefix + "a(" + family.suffix + after + family.middle);
    // The three markers end an answer too, and no other token here does.
    const auto is_end = [&](Token token) { return std::ranges::binary_search(infill.end_tokens(), token); };
    EXPECT_EQ(std::ranges::count_if(tokens, is_end), 3);
    EXPECT_THAT(infill.end_tokens(), ::testing::IsSupersetOf(tokenizer.end_tokens()));
  }
}

TEST(Infill, GgufKeysNameTheMarkers) {
  InfillVocabulary model("llama-spm");
  EXPECT_FALSE(model.infill());
  model.name_markers({"fim_pre", "fim_suf", "fim_mid"}, model.tokenizer->size() - 2);
  EXPECT_FALSE(model.infill());

  // Ordinary words, which a text can spell.
  model.name_markers({"prefix", "suffix", "middle", "fim_sep"}, 1000);
  const Infill infill = model.infill().value();
  EXPECT_THAT(infill.end_tokens(), ::testing::Contains(1003));
  EXPECT_THAT(infill.encode("", "", true), ::testing::ElementsAre(1, 1000, 1001, 1002));
  for (const std::string& after : {std::string("x y"), std::string(" x"), std::string(model.tokenizer->bytes(1002))}) {
    const std::vector<Token> tokens = infill.encode("", after, false);
    std::string spelled;
    for (const Token token : std::span(tokens).subspan(2, tokens.size() - 3)) spelled += model.tokenizer->bytes(token);
    EXPECT_EQ(spelled, after);
    EXPECT_EQ(std::ranges::count(tokens, 1002), 1);
  }
}

TEST(Infill, ShorteningKeepsWhatIsNearTheGap) {
  const InfillVocabulary model("starcoder");
  const Infill infill = model.infill().value();
  const auto shortened = [&](std::string_view before, std::string_view after, std::size_t limit) {
    return model.tokenizer->decode(infill.shortened(infill.encode(before, after, true), limit));
  };
  // Each digit is a token.
  EXPECT_EQ(shortened("0123456789", "9876543210", 11), "<fim_prefix>456789<fim_suffix>98<fim_middle>");
  EXPECT_EQ(shortened("01", "9876543210", 11), "<fim_prefix>01<fim_suffix>987654<fim_middle>");
  EXPECT_EQ(shortened("0123456789", "", 11), "<fim_prefix>23456789<fim_suffix><fim_middle>");
  EXPECT_EQ(shortened("01", "98", 1), "<fim_prefix><fim_suffix><fim_middle>");
}

}  // namespace
}  // namespace tickwise
