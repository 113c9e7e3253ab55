#include <gmock/gmock.h>

#include <random>

#include "base/utf8.h"
#include "samples.h"
#include "support/errors.h"
#include "support/files.h"
#include "text/tokenizer/normalizer.h"

namespace tickwise::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;

constexpr std::string_view kSmallFile = R"({"model": {"type": "BPE", "merges": [],
  "vocab": {"a": 0, "<a>": 1, "<b>": 2, "<c>": 3, "<d>": 4, "<e>": 5, "<f>": 6, "<|eot_id|>": 7}}})";

TEST(EndTokens, ComeFromEveryFileOfAFolder) {
  const TempDir folder;
  folder.write("tokenizer.json", kSmallFile);
  folder.write("generation_config.json", R"({"eos_token_id": [2, 3, 99, -1]})");
  folder.write("tokenizer_config.json", "\xEF\xBB\xBF{\"eos_token\": {\"content\": \"<d>\"},\r\n\"bos_token\": null}");
  folder.write("special_tokens_map.json", R"({"eos_token": "<e>"})");
  const auto tokenizer = load_folder(folder.path(), {{"eos_token_id", 1}});
  EXPECT_THAT(end_spellings(*tokenizer), ElementsAre("<a>", "<b>", "<c>", "<d>", "<e>", "<|eot_id|>"));
  EXPECT_EQ(tokenizer->eos_text(), "<d>");
  EXPECT_EQ(tokenizer->bos_text(), "");
  EXPECT_TRUE(tokenizer->is_control(4));
  EXPECT_FALSE(tokenizer->is_control(6));
}

TEST(EndTokens, ComeFromGgufKeysAndKnownSpellings) {
  json::object metadata = style_as_gguf("llama2");
  metadata["tokenizer.ggml.eos_token_id"] = 2;
  metadata["tokenizer.ggml.eot_token_id"] = 1;
  metadata["tokenizer.ggml.eom_token_id"] = 0;
  EXPECT_THAT(end_spellings(*load_gguf(metadata)), ElementsAre("<unk>", "<s>", "</s>", "<|im_end|>"));
  EXPECT_THAT(end_spellings(*load_real("phi-3")), UnorderedElementsAre("<|endoftext|>", "<|end|>"));
}

TEST(TokenizerConfig, CanAskForABosAndAddTokens) {
  const TempDir folder;
  folder.write("tokenizer.json", kSmallFile);
  folder.write("tokenizer_config.json", R"({"add_bos_token": true, "bos_token": "<a>",
    "added_tokens_decoder": {"9": {"content": "<new>", "special": true}}})");
  const auto tokenizer = load_folder(folder.path());
  EXPECT_THAT(encode(*tokenizer, "a<new>", true), ElementsAre(1, 0, 9));
  EXPECT_THAT(encode(*tokenizer, "<a>a", true), ElementsAre(1, 0));
  EXPECT_EQ(tokenizer->size(), 10);
}

TEST(GgufTokenizer, ObeysItsFlags) {
  const json::object metadata = style_as_gguf("llama2");
  EXPECT_THAT(encode(*load_gguf(with(metadata, "tokenizer.ggml.add_bos_token", "false")), "", true), IsEmpty());
  EXPECT_THAT(encode(*load_gguf(with(metadata, "tokenizer.ggml.bos_token_id", "4294967295")), "", true), IsEmpty());
  const auto tokenizer = load_gguf(with(metadata, "tokenizer.ggml.add_space_prefix", "false"));
  EXPECT_EQ(tokenizer->bytes(encode(*tokenizer, "7")[0]), "7");
  EXPECT_EQ(tokenizer->decode(encode(*tokenizer, " 7")), " 7");
}

// The parts that differ are as release 1.0.0 of the tokenizers package saves them.
TEST(TokenizerFile, Version2ReadsAsVersion1Does) {
  json::object metaspace = with(style_json("metaspace"), "pre_tokenizer", "null");
  metaspace =
      with(metaspace, "piece_normalizer",
           R"({"type": "Metaspace", "prepend": "first", "replacement": "▁", "whitespace_match": "only_space"})");
  metaspace =
      with(metaspace, "post_processor",
           R"({"type": "TemplateProcessing", "single": [{"ids": [1], "type_id": 0}, {"seq": "A", "type_id": 0}]})");
  json::object qwen2 = style_json("qwen2");
  json::array& steps = qwen2.at("pre_tokenizer").at("pretokenizers").as_array();
  steps.pop_back();
  json::value& regex = steps.at(0).at("pattern").at("Regex");
  regex = json::object{{"pattern", regex.as_string().c_str()}, {"syntax", "oniguruma"}};
  qwen2.at("model").as_object()["byte_level"] = true;
  json::object xlm = read_json_file(test_data("xlm-roberta-base/tokenizer.json"));
  xlm["piece_normalizer"] = parse_json(
      R"({"type": "Metaspace", "prepend": "always", "replacement": "▁", "whitespace_match": "any_unicode"})");
  xlm["pre_tokenizer"] = parse_json(R"({"type": "Split", "pattern": {"String": "▁"}, "behavior": "MergedWithNext"})");
  for (const auto& [style, file] :
       {std::pair("metaspace", metaspace), std::pair("qwen2", qwen2), std::pair("xlm-roberta", xlm)}) {
    const auto version1 = load_style(style);
    const auto version2 = load_json(with(file, "version", R"("2.0")"));
    for (const std::string& text : recorded_texts()) {
      ASSERT_EQ(encode(*version2, text, true), encode(*version1, text, true)) << style;
    }
  }
}

TEST(TokenizerFile, IsRefusedWithTheNameOfWhatIsUnknown) {
  const json::object file = style_json("qwen2");
  const auto error = [&](std::string_view key, std::string_view value) {
    return error_of([&] { load_json(with(file, key, value)); });
  };
  using ::testing::HasSubstr;
  EXPECT_THAT(error("normalizer", R"({"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Novel"}]})"),
              ::testing::ContainsRegex("tokenizer.json: the normalizer .Novel."));
  EXPECT_THAT(error("pre_tokenizer", R"({"type": "UnicodeScripts"})"), HasSubstr("UnicodeScripts"));
  EXPECT_THAT(error("decoder", R"({"type": "CTC"})"), HasSubstr("CTC"));
  EXPECT_THAT(error("post_processor", R"({"type": "Novel"})"), HasSubstr("Novel"));
  EXPECT_THAT(error("post_processor", R"({"type": "BertProcessing"})"), HasSubstr("cls must be a token and its id"));
  EXPECT_THAT(error("model", R"({"type": "WordLevel", "vocab": []})"), HasSubstr("WordLevel"));
  EXPECT_THAT(error("model", R"({"type": "Unigram", "vocab": [["a"]]})"), HasSubstr("a piece and a score"));
  EXPECT_THAT(error("model", R"({"vocab": [["a", 0]], "unk_id": 1})"), HasSubstr("unk_id"));
  EXPECT_THAT(error("model", R"({"type": "WordPiece", "vocab": {"a": 0}, "unk_token": "b"})"),
              HasSubstr("'b' is not in"));
  EXPECT_THAT(error("version", R"("7.0")"), HasSubstr("7.0"));
  EXPECT_THAT(error("model", R"({"merges": [], "end_of_word_suffix": "</w>"})"), HasSubstr("end_of_word_suffix"));
  EXPECT_THAT(error("model", R"({"vocab": {"a": 0}, "merges": ["a a"]})"), HasSubstr("not in the vocabulary"));
  EXPECT_THAT(error("model", R"({"vocab": {"a": 9000000000}, "merges": []})"), HasSubstr("must be an integer"));
  EXPECT_THAT(error("model", R"({"vocab": {"a": 0, "b": 0}, "merges": []})"), HasSubstr("two tokens have the id 0"));
  EXPECT_THAT(error("pre_tokenizer", R"({"type": "Split", "pattern": {"Regex": "(a"}})"), HasSubstr("is not valid"));
  EXPECT_REFUSED(load_folder(TempDir().path()), "tokenizer.json");
}

TEST(GgufTokenizer, IsRefusedWithTheNameOfWhatIsUnknown) {
  const json::object metadata = style_as_gguf("qwen2", "qwen2");
  EXPECT_REFUSED(load_gguf(with(metadata, "tokenizer.ggml.pre", R"("novel-bpe")")), "novel-bpe");
  EXPECT_REFUSED(load_gguf(with(metadata, "tokenizer.ggml.model", R"("rwkv")")), "rwkv");
  EXPECT_REFUSED(load_gguf(with(metadata, "tokenizer.ggml.eos_token_id", "99999")), "eos_token_id");
  EXPECT_REFUSED(load_gguf(with(metadata, "tokenizer.ggml.token_type", "[1]")), "one entry per token");
  EXPECT_REFUSED(load_gguf({}), "model.gguf: tokenizer.ggml.model is missing");
}

TEST(TokenizerFile, MayHaveAPatternThatRepeatsAGroupOrNeverEnds) {
  const auto with_pattern = [](const std::string& pattern) {
    return load_json(with(parse_json(kSmallFile).as_object(), "pre_tokenizer",
                          R"({"type": "Split", "pattern": {"Regex": ")" + pattern + "\"}}"));
  };
  EXPECT_EQ(encode(*with_pattern("(?:a|bc)+"), std::string(200'000, 'a')).size(), 200'000);
  EXPECT_EQ(encode(*with_pattern("b*"), "aéa").size(), 2);
  EXPECT_REFUSED(encode(*with_pattern("(a|aa)+$"), std::string(100, 'a') + "b"), "cannot split this text");
}

TEST(TokenizerFile, CannotMakeATextGrowWithoutBound) {
  const std::string doubling = R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"},)";
  const auto tokenizer =
      load_json(with(parse_json(kSmallFile).as_object(), "normalizer",
                     R"({"type": "Sequence", "normalizers": [)" + repeated(doubling, 31) + R"({"type": "NFC"}]})"));
  EXPECT_REFUSED(encode(*tokenizer, "a"), "more than 16 times as long");

  std::string steps;
  for (const char* mark : {"b", "c", "d", "e", "f", "g", "h", "i", "j", "k"}) {
    steps += R"({"type": "Split", "pattern": {"Regex": "."}, "behavior": "Isolated", "invert": false},)";
    steps += std::string(R"({"type": "Metaspace", "prepend_scheme": "always", "replacement": ")") + mark + R"("},)";
  }
  steps.pop_back();
  const auto splitter = load_json(with(parse_json(kSmallFile).as_object(), "pre_tokenizer",
                                       R"({"type": "Sequence", "pretokenizers": [)" + steps + "]}"));
  EXPECT_REFUSED(encode(*splitter, "aaaa"), "pre-tokenizer makes this text more than 16 times as long");
}

TEST(GgufTokenizer, BertMayKeepCaseAndAccents) {
  json::object metadata = real_metadata("bert-bge");
  const auto normal = [&](const char* text) {
    const auto tokenizer = load_gguf(metadata);
    return tokenizer->decode(encode(*tokenizer, text));
  };
  EXPECT_EQ(normal("A é"), "a e");
  // This vocabulary has neither.
  metadata["tokenizer.ggml.normalizer.strip_accents"] = false;
  EXPECT_EQ(normal("A é"), "a [UNK]");
  metadata["tokenizer.ggml.normalizer.strip_accents"] = true;
  metadata["tokenizer.ggml.normalizer.lowercase"] = false;
  EXPECT_EQ(normal("A é"), "[UNK] e");
}

TEST(CharacterMap, IsRefusedOrWorksWhenDamaged) {
  const json::object metadata = real_metadata("nomic-bert-moe");
  std::string original;
  for (const json::value& byte : metadata.at("tokenizer.ggml.precompiled_charsmap").as_array()) {
    original += static_cast<char>(byte.as_int64());
  }
  EXPECT_EQ(CharacterMap(original).find("ﬁ"), "fi");
  EXPECT_REFUSED(CharacterMap(original.substr(0, 3)), "too short");
  EXPECT_REFUSED(CharacterMap(original.substr(0, 1000)), "the size of its trie");
  EXPECT_REFUSED(CharacterMap(original + "\xFF"), "not UTF-8");
  EXPECT_REFUSED(CharacterMap::from_base64("AA A"), "not base64");
  std::mt19937 random(4);
  const std::vector<std::string> texts = recorded_texts();
  int refused = 0;
  constexpr int kRounds = 200;
  for (int round = 0; round < kRounds; ++round) {
    std::string damaged = original;
    // Most searches pass through the first units.
    for (int i = 0; i < 4; ++i) damaged[random() % 4096] = static_cast<char>(random());
    try {
      const Normalizer normalizer{{CharacterMap(damaged)}};
      for (int i = 0; i < 10; ++i)
        EXPECT_TRUE(is_valid_utf8(normalizer.apply({texts[random() % texts.size()], {}}).text));
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), ::testing::HasSubstr("precompiled_charsmap is damaged"));
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, kRounds);
}

// Replaces one value, at a random depth, with one of another type or size.
void damage(json::object& root, std::mt19937& random) {
  static const json::array replacements = parse_json(R"([null, true, -1, 0, 1, 700, 99999, 1e30, 0.5, "", " ", "a b",
    "Sequence", "ByteLevel", "Metaspace", "<0x41>", "(", [], [[]], ["a", 1], {}, {"type": "Split"}])")
                                              .as_array();
  json::value* value = &(root.begin() + random() % root.size())->value();
  while (random() % 6 != 0) {
    if (value->is_object() && !value->get_object().empty()) {
      value = &(value->get_object().begin() + random() % value->get_object().size())->value();
    } else if (value->is_array() && !value->get_array().empty()) {
      value = &value->get_array()[random() % value->get_array().size()];
    }
  }
  *value = replacements[random() % replacements.size()];
}

TEST(DamagedTokenizer, IsRefusedOrWorks) {
  std::mt19937 random(3);
  const std::vector<std::pair<json::object, bool>> originals = {
      {style_json("all-steps"), false},
      {style_json("llama2-flags"), false},
      {style_json("metaspace-unknown"), false},
      {style_json("unigram"), false},
      {style_json("bert-cased"), false},
      {with(style_as_gguf("llama2"), "tokenizer.ggml.model", R"("t5")"), true},
      {style_as_gguf("qwen2", "qwen2"), true},
      {style_as_gguf("llama2"), true}};
  int refused = 0;
  constexpr int kRounds = 800;
  for (int round = 0; round < kRounds; ++round) {
    auto [file, is_gguf] = originals[round % originals.size()];
    damage(file, random);
    std::unique_ptr<Tokenizer> tokenizer;
    try {
      tokenizer = is_gguf ? load_gguf(file) : load_json(file);
    } catch (const Error& error) {
      EXPECT_EQ(error.status(), Status::InvalidArgument);
      ++refused;
      continue;
    }
    EXPECT_TRUE(
        is_valid_utf8(tokenizer->decode(encode(*tokenizer, "<s> the 中文🦜 [MASK] a b\xFF</think>", true))));
    EXPECT_NO_THROW(tokenizer->decode(tokenizer->end_tokens()));
  }
  EXPECT_GT(refused, kRounds / 10);
  EXPECT_LT(refused, kRounds * 9 / 10);
}

}  // namespace
}  // namespace tickwise::test
