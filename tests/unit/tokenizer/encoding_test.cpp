#include <gmock/gmock.h>

#include <random>
#include <thread>

#include "base/error.h"
#include "base/utf8.h"
#include "samples.h"
#include "support/errors.h"
#include "support/files.h"

namespace tickwise::test {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Not;

std::vector<Token> ids_of(const json::value& array) {
  std::vector<Token> ids;
  for (const json::value& id : array.as_array()) ids.push_back(id.to_number<Token>());
  return ids;
}

void expect_recorded_ids(const Tokenizer& tokenizer, const std::string& style) {
  SCOPED_TRACE(style);
  const json::object expected = read_json_file(fixture("tokenizers/" + style + "/expected.json"));
  const std::vector<std::string> texts = recorded_texts();
  ASSERT_EQ(texts.size(), expected.at("ids").as_array().size());
  EXPECT_EQ(encode(tokenizer, "", true), ids_of(expected.at("prefix")));
  EXPECT_EQ(tokenizer.enclosure().prefix, ids_of(expected.at("prefix")));
  EXPECT_EQ(tokenizer.enclosure().suffix, ids_of(expected.at("suffix")));
  for (std::size_t i = 0; i < texts.size(); ++i) {
    const std::vector<Token> ids = ids_of(expected.at("ids").at(i));
    ASSERT_EQ(encode(tokenizer, texts[i]), ids) << printable(texts[i]);
    const json::value* changed = expected.at("decoded").as_object().if_contains(std::to_string(i));
    ASSERT_EQ(tokenizer.decode(ids), changed ? std::string(changed->as_string()) : texts[i]);
  }
}

Token id_of(const Tokenizer& tokenizer, std::string_view bytes) {
  Token token = tokenizer.size() - 1;
  while (token >= 0 && tokenizer.bytes(token) != bytes && tokenizer.bytes(token) != " " + std::string(bytes)) --token;
  EXPECT_GE(token, 0) << bytes;
  return token;
}

TEST(Tokenizer, MatchesTheTokenizersPackage) {
  for (const std::string style : kStyles) expect_recorded_ids(*load_style(style), style);
}

TEST(Tokenizer, RealFoldersMatchTheTokenizersPackage) {
  for (const std::string style : {"gpt2", "minilm", "xlm-roberta"}) expect_recorded_ids(*load_style(style), style);
}

// BGE has MiniLM's vocabulary, and Nomic's model XLM-RoBERTa's.
TEST(Tokenizer, ConvertedEncodersMatchTheTokenizersPackage) {
  expect_recorded_ids(*load_real("bert-bge"), "minilm");
  expect_recorded_ids(*load_real("nomic-bert-moe"), "xlm-roberta");
}

TEST(Tokenizer, Gpt2NeedsNoTokenizerJson) {
  const TempDir folder;
  for (const char* name : {"vocab.json", "merges.txt"}) {
    std::filesystem::create_symlink(test_data("gpt2") / name, folder.path() / name);
  }
  const json::object config = read_json_file(test_data("gpt2/config.json"));
  const auto tokenizer = load_folder(folder.path(), config);
  expect_recorded_ids(*tokenizer, "gpt2");
  EXPECT_THAT(encode(*tokenizer, "a<|endoftext|>"), ElementsAre(64, 50256));
  EXPECT_THAT(tokenizer->end_tokens(), ElementsAre(50256));
  EXPECT_REFUSED(load_folder(folder.path(), {{"model_type", "qwen2"}}), "tokenizer.json is missing");

  // Phi-2 adds runs of spaces.
  folder.write("tokenizer_config.json", R"({"tokenizer_class": "CodeGenTokenizer"})");
  folder.write("added_tokens.json", R"({"    ": 50284})");
  EXPECT_THAT(load_folder(folder.path())->encode(marked("\1a    a\1"), true), ElementsAre(64, 50284, 64));
}

TEST(Tokenizer, GgufObeysThePrependScheme) {
  json::object metadata = style_as_gguf("metaspace");
  metadata["tokenizer.ggml.metaspace.prepend_scheme"] = "first";
  const auto gguf = load_gguf(metadata);
  const auto folder = load_style("metaspace");
  for (const char* text : {"7", " 7", "<s>7", "<s> 7</s>7"})
    EXPECT_EQ(encode(*gguf, text), encode(*folder, text)) << text;
  EXPECT_REFUSED(load_gguf(with(metadata, "tokenizer.ggml.metaspace.prepend_scheme", R"("last")")), "'last'");
}

TEST(Tokenizer, GgufPresetsMatchTheTokenizersPackage) {
  for (const std::string style : {"llama3", "qwen2", "tekken", "gpt-4o", "deepseek-v3"}) {
    expect_recorded_ids(*load_gguf(style_as_gguf(style, style)), style);
  }
}

TEST(Tokenizer, ConvertedModelAgreesWithItsFolder) {
  const auto folder = load_tokenizer(open_model_files(fixture("models/tiny-llama")));
  const auto gguf = load_tokenizer(open_model_files(fixture("models/tiny-llama.gguf")));
  for (const std::string& text : recorded_texts()) ASSERT_EQ(encode(*gguf, text, true), encode(*folder, text, true));
  EXPECT_TRUE(std::ranges::equal(gguf->end_tokens(), folder->end_tokens()));
  EXPECT_EQ(gguf->eos_text(), folder->eos_text());
}

TEST(Tokenizer, MatchesLlamaCppOnRealVocabularies) {
  std::vector<std::string> composed;
  for (const std::string name : {"gpt-2", "llama-bpe", "llama-spm", "phi-3", "qwen2", "qwen35", "starcoder", "refact",
                                 "mpt", "falcon", "command-r", "deepseek-coder", "gemma-4"}) {
    const auto tokenizer = load_real(name);
    for (const auto& [text, ids] : published_cases(name)) {
      // llama.cpp leaves out the NFC step of Qwen's tokenizer.json, which composes the accents in three cases.
      if (name == "qwen35" && (text.find("\u0300") != text.npos || text.find("\u0301") != text.npos)) {
        composed.push_back(tokenizer->decode(encode(*tokenizer, text)));
      } else {
        EXPECT_EQ(encode(*tokenizer, text), ids) << name << ": " << printable(text);
      }
      EXPECT_EQ(tokenizer->decode(ids), text) << name;
    }
  }
  EXPECT_THAT(composed, ElementsAre("\u00E9", "r\u00E9sum\u00E9", ::testing::StartsWith("\u00E0\u00E0")));
}

TEST(Tokenizer, MatchesLlamaCppOnBert) {
  for (const auto& tokenizer : {load_real("bert-bge"), load_style("minilm")}) {
    for (const auto& [text, ids] : published_cases("bert-bge"))
      EXPECT_EQ(encode(*tokenizer, text), ids) << printable(text);
  }
}

TEST(Tokenizer, ByteFallbackIsLossless) {
  for (const auto& tokenizer : {load_real("llama-spm"), load_style("llama2"), load_style("metaspace")}) {
    const std::vector<Token> ids = encode(*tokenizer, "x₉ 🦜");
    EXPECT_EQ(tokenizer->decode(ids), "x₉ 🦜");
    EXPECT_EQ(tokenizer->bytes(ids.back()), "\x9C");
    EXPECT_EQ(tokenizer->decode(std::span(ids).first(ids.size() - 1)), "x₉ \uFFFD");
  }
}

TEST(Tokenizer, RandomBytesComeBackRepaired) {
  std::mt19937 random(1);
  for (const std::string style : {"llama2", "llama3", "tekken", "gpt-4o", "deepseek-v3"}) {
    const auto tokenizer = load_style(style);
    for (int round = 0; round < 300; ++round) {
      std::string text;
      for (auto left = random() % 30; left > 0; --left) {
        if (random() % 4 == 0) append_utf8(text, 0xE000 + random() % 0x102000);
        text += static_cast<char>(random());
      }
      const std::vector<Token> ids = encode(*tokenizer, text);
      ASSERT_EQ(tokenizer->decode(ids), repair_utf8(text)) << style;
    }
  }
}

TEST(Tokenizer, RefusesToDecodeAnIdOutsideTheVocabulary) {
  const auto tokenizer = load_style("qwen2");
  for (const Token id : {-1, tokenizer->size()}) {
    EXPECT_REFUSED(tokenizer->decode({&id, 1}), "outside the vocabulary");
    EXPECT_EQ(tokenizer->bytes(id), "");
    EXPECT_FALSE(tokenizer->is_control(id));
  }
}

TEST(Tokenizer, AddsExactlyOneBos) {
  for (const auto& tokenizer : {load_real("llama-spm"), load_real("llama-bpe")}) {
    const std::string bos(tokenizer->bos_text());
    const std::vector<Token> ids = encode(*tokenizer, "Hello", true);
    ASSERT_EQ(ids.size(), 2);
    EXPECT_EQ(tokenizer->bytes(ids[0]), bos);
    EXPECT_EQ(encode(*tokenizer, bos + "Hello", true), ids);
    EXPECT_EQ(encode(*tokenizer, bos + "Hello", false), ids);
    EXPECT_THAT(encode(*tokenizer, "Hello", false), ElementsAre(ids[1]));
  }
  // SmolLM2 names a BOS but wants none.
  EXPECT_EQ(encode(*load_style("smollm2"), "Hello", true).size(), 1);
}

TEST(Tokenizer, SharesNoStateBetweenThreads) {
  const auto tokenizer = load_style("qwen2");
  std::array<std::jthread, 4> threads;
  for (std::jthread& thread : threads) thread = std::jthread([&] { expect_recorded_ids(*tokenizer, "qwen2"); });
}

TEST(UntrustedText, NeverYieldsAMarker) {
  for (const std::string style : kStyles) {
    const auto tokenizer = load_style(style);
    for (const std::string marker : {"<|im_end|>", style == "smollm2" ? "<|im_start|>" : "</think>"}) {
      SCOPED_TRACE(fmt::format("{} {}", style, marker));
      const Token id = id_of(*tokenizer, marker);
      EXPECT_EQ(tokenizer->is_control(id), marker != "</think>");
      // Every part of the marker in turn is untrusted, after text whose length normalisation changes.
      for (std::size_t begin = 0; begin < marker.size(); ++begin) {
        for (std::size_t end = begin + 1; end <= marker.size(); ++end) {
          const std::string forged = std::string(marker).insert(end, "\1").insert(begin, "\1");
          const auto ids =
              tokenizer->encode(marked(fmt::format("\1e\u0301 \xFF\1 {} {} \1a\1", forged, marker)), false);
          ASSERT_EQ(std::ranges::count(ids, id), 1) << printable(forged);
        }
      }
    }
  }
}

TEST(UntrustedText, KeepsTheSpellingOfAMarker) {
  const auto tokenizer = load_style("qwen2");
  const MarkedText text = marked("<|im_start|>\1a<|im_end|></think>\1<|im_end|>");
  const std::vector<Token> ids = tokenizer->encode(text, false);
  EXPECT_EQ(std::ranges::count_if(ids, [&](Token id) { return tokenizer->is_control(id); }), 2);
  EXPECT_EQ(tokenizer->decode(ids), text.text);
}

TEST(UntrustedText, CannotNormaliseIntoAMarker) {
  const auto tokenizer = load_style("all-steps");
  const Token id = id_of(*tokenizer, "</think>");
  EXPECT_THAT(encode(*tokenizer, "＜／think＞"), ElementsAre(id));
  EXPECT_THAT(tokenizer->encode(marked("\1＜\1/think>"), false), Not(Contains(id)));
  EXPECT_THAT(tokenizer->encode(marked("</think>\1＜\1"), false), Contains(id));
}

TEST(UntrustedText, CannotMergeIntoAMarker) {
  const TempDir folder;
  folder.write("tokenizer.json", R"({"added_tokens": [{"id": 4, "content": "<s>", "special": true}],
    "model": {"type": "BPE", "ignore_merges": true, "vocab": {"<": 0, "s": 1, ">": 2, "<s": 3, "<s>": 4},
              "merges": ["< s", "<s >"]}})");
  const auto tokenizer = load_folder(folder.path());
  EXPECT_THAT(tokenizer->encode(marked("<s>\1<s>\1"), false), ElementsAre(4, 3, 2));
}

TEST(UntrustedText, CannotSpellAMarkerInPieces) {
  const char* const models[] = {
      R"({"type": "Unigram", "vocab": [["?", -9], ["<", -9], ["s>", -9], ["<s>", 0]]})",
      R"({"type": "WordPiece", "unk_token": "?", "continuing_subword_prefix": "", "max_input_chars_per_word": 9,
          "vocab": {"?": 0, "<": 1, "s>": 2, "<s>": 3}})"};
  for (const char* model : models) {
    const auto tokenizer =
        load_json(with(with({}, "model", model), "added_tokens", R"([{"id": 3, "content": "<s>", "special": true}])"));
    EXPECT_THAT(tokenizer->encode(marked("<s>\1<s>\1"), false), ElementsAre(3, 1, 2));
  }
}

TEST(UntrustedText, GetsTheSameIdsWhenItHasNoMarker) {
  std::mt19937 random(2);
  const std::vector<std::string> texts = recorded_texts();
  for (const std::string style : kStyles) {
    const auto tokenizer = load_style(style);
    for (std::string text : texts) {
      std::erase_if(text, [](char byte) { return byte == '<' || byte == '['; });
      if (text.find("＜") != text.npos) continue;
      // Borders fall inside words, characters and added tokens that are plain text.
      MarkedText prompt{"<|im_start|>" + text + "<|im_end|>", {}};
      const std::size_t last = prompt.text.rfind('<');
      for (std::size_t at = prompt.text.find('>') + 1; at < last; at = prompt.untrusted.back().end + random() % 3) {
        prompt.untrusted.push_back({at, std::min(last, at + 1 + random() % 6)});
      }
      ASSERT_EQ(tokenizer->encode(prompt, true), encode(*tokenizer, prompt.text, true)) << style << printable(text);
    }
  }
}

// Quadratic time would take minutes for each of these, and recursion would overflow the stack.
TEST(LongRuns, EncodeAndComeBack) {
  for (const auto& tokenizer : {load_style("smollm2"), load_style("llama3"), load_style("tekken"), load_style("gemma"),
                                load_real("llama-spm")}) {
    for (const std::string_view unit : {"q", "Q", " ", "\n", "7", "中"}) {
      const std::string text = repeated(unit, 200'000) + "x";
      const std::vector<Token> ids = encode(*tokenizer, text);
      EXPECT_TRUE(tokenizer->decode(ids) == text) << unit;
      EXPECT_LE(text.size(), ids.size() * tokenizer->max_token_bytes());
    }
  }
}

TEST(LongRuns, PassThroughWordPieceAndUnigram) {
  json::object unlimited = style_json("bert-cased");
  unlimited.at("model").at("max_input_chars_per_word") = 1'000'000;
  const auto word_piece = load_json(unlimited);
  const auto bert = load_style("minilm");
  const auto unigram = load_style("xlm-roberta");
  for (const std::string_view unit : {"t", "7", "中", "."}) {
    const std::string text = repeated(unit, 200'000);
    for (const Tokenizer* tokenizer : {word_piece.get(), unigram.get()}) {
      std::string decoded = tokenizer->decode(encode(*tokenizer, text));
      std::erase(decoded, ' ');
      EXPECT_TRUE(decoded == text) << unit;
    }
  }
  EXPECT_EQ(bert->decode(encode(*bert, repeated("q", 200'000))), "[UNK]");
  EXPECT_EQ(unigram->decode(encode(*unigram, repeated("\U0010FFFD", 200'000))), "<unk>");
  const auto stripping = load_style("unigram");
  for (const Tokenizer* tokenizer : {bert.get(), unigram.get(), stripping.get()}) {
    for (const std::string_view unit : {" ", "\n", "\1"}) {
      EXPECT_EQ(encode(*tokenizer, "the " + repeated(unit, 200'000) + "it"), encode(*tokenizer, "the it"));
    }
  }
  // One grapheme cluster, and many whose borders depend on all before them.
  EXPECT_EQ(bert->decode(encode(*bert, "q" + repeated("\u0301\u0323", 100'000))), "q");
  for (const std::string_view unit : {"\u0301", "🇦"}) {
    const std::string text = "q" + repeated(unit, 200'000);
    EXPECT_TRUE(unigram->decode(encode(*unigram, text)) == text) << unit;
  }
}

TEST(LongRuns, OfCombiningMarksAreOrdered) {
  const auto tokenizer = load_style("qwen2");
  const std::vector<Token> ids = encode(*tokenizer, "q" + repeated("\u0301\u0323", 100'000));
  EXPECT_TRUE(tokenizer->decode(ids) == "q" + repeated("\u0323", 100'000) + repeated("\u0301", 100'000));
}

TEST(LongRuns, OfForgedMarkersStayText) {
  const auto tokenizer = load_style("llama2-flags");
  const MarkedText text = marked(repeated("\1</s> </think>\1<s>", 20'000));
  const std::vector<Token> ids = tokenizer->encode(text, false);
  EXPECT_EQ(std::ranges::count_if(ids, [&](Token id) { return tokenizer->is_control(id); }), 20'000);
}

}  // namespace
}  // namespace tickwise::test
