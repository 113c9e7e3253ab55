#include <gmock/gmock.h>

#include <random>
#include <sstream>
#include <thread>

#include "base/error.h"
#include "base/files.h"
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
  for (std::size_t i = 0; i < texts.size(); ++i) {
    const std::vector<Token> ids = ids_of(expected.at("ids").at(i));
    ASSERT_EQ(encode(tokenizer, texts[i]), ids) << printable(texts[i]);
    const json::value* changed = expected.at("decoded").as_object().if_contains(std::to_string(i));
    ASSERT_EQ(tokenizer.decode(ids), changed ? std::string(changed->as_string()) : texts[i]);
  }
}

// What lies between a pair of \1 bytes is untrusted.
MarkedText marked(std::string_view text) {
  MarkedText result;
  bool inside = false;
  for (const char byte : text) {
    if (byte != '\1') {
      result.text += byte;
    } else if ((inside = !inside)) {
      result.untrusted.push_back({result.text.size(), 0});
    } else {
      result.untrusted.back().end = result.text.size();
    }
  }
  return result;
}

Token id_of(const Tokenizer& tokenizer, std::string_view bytes) {
  Token token = tokenizer.size() - 1;
  while (token >= 0 && tokenizer.bytes(token) != bytes && tokenizer.bytes(token) != " " + std::string(bytes)) --token;
  EXPECT_GE(token, 0) << bytes;
  return token;
}

std::string repeated(std::string_view unit, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += unit;
  return text;
}

TEST(Tokenizer, MatchesTheTokenizersPackage) {
  for (const std::string style : kStyles) expect_recorded_ids(*load_style(style), style);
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
  constexpr std::string_view kSeparator = "\n__ggml_vocab_test__\n";
  std::vector<std::string> composed;
  for (const std::string name : {"gpt-2", "llama-bpe", "llama-spm", "phi-3", "qwen2", "qwen35", "starcoder", "refact",
                                 "mpt", "falcon", "command-r", "deepseek-coder"}) {
    const auto tokenizer = load_real(name);
    const std::string inputs = read_text_file(test_data("llama.cpp/models/ggml-vocab-" + name + ".gguf.inp"));
    std::istringstream outputs(read_text_file(test_data("llama.cpp/models/ggml-vocab-" + name + ".gguf.out")));
    int cases = 0;
    std::size_t begin = 0;
    for (std::string line; std::getline(outputs, line); ++cases) {
      const std::string text = inputs.substr(begin, inputs.find(kSeparator, begin) - begin);
      begin += text.size() + kSeparator.size();
      std::istringstream numbers(line);
      const std::vector<Token> ids(std::istream_iterator<Token>(numbers), {});
      // llama.cpp leaves out the NFC step of Qwen's tokenizer.json, which composes the accents in three cases.
      if (name == "qwen35" && (text.find("\u0300") != text.npos || text.find("\u0301") != text.npos)) {
        composed.push_back(tokenizer->decode(encode(*tokenizer, text)));
      } else {
        EXPECT_EQ(encode(*tokenizer, text), ids) << name << ": " << printable(text);
      }
      EXPECT_EQ(tokenizer->decode(ids), text) << name;
    }
    EXPECT_GT(cases, 40) << name;
  }
  EXPECT_THAT(composed, ElementsAre("\u00E9", "r\u00E9sum\u00E9", ::testing::StartsWith("\u00E0\u00E0")));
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

TEST(Tokenizer, Phi3MarkersTakeTheWhiteSpaceAfterThem) {
  const auto tokenizer = load_real("phi-3");
  EXPECT_THAT(encode(*tokenizer, "<|user|>\nHello<|end|>\n"), ElementsAre(32010, 15043, 32007));
}

// Quadratic time would take minutes for each of these, and recursion would overflow the stack.
TEST(LongRuns, EncodeAndComeBack) {
  for (const auto& tokenizer :
       {load_style("smollm2"), load_style("llama3"), load_style("tekken"), load_real("llama-spm")}) {
    for (const std::string_view unit : {"q", "Q", " ", "\n", "7", "中"}) {
      const std::string text = repeated(unit, 200'000) + "x";
      const std::vector<Token> ids = encode(*tokenizer, text);
      EXPECT_TRUE(tokenizer->decode(ids) == text) << unit;
      EXPECT_LE(text.size(), ids.size() * tokenizer->max_token_bytes());
    }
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
