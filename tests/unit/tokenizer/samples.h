#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace tickwise::test {

// The tokenizers that tests/oracle/tokenizer_ids.py records and that have "<|im_end|>".
inline constexpr std::array kStyles = {"smollm2",   "llama2", "llama2-flags", "metaspace",  "metaspace-unknown",
                                       "llama3",    "qwen2",  "tekken",       "gpt-4o",     "deepseek-v3",
                                       "all-steps", "gemma",  "unigram",      "bert-cased", "word-piece"};

std::unique_ptr<Tokenizer> load_folder(const std::filesystem::path& folder, json::object config = {});
std::unique_ptr<Tokenizer> load_gguf(json::object metadata);
std::unique_ptr<Tokenizer> load_json(const json::object& file);
// One of kStyles, or the real folder of "gpt2", "minilm" or "xlm-roberta".
std::unique_ptr<Tokenizer> load_style(const std::string& style);
// One of llama.cpp's real vocabularies.
std::unique_ptr<Tokenizer> load_real(const std::string& name);
json::object real_metadata(const std::string& name);

struct PublishedCase {
  std::string text;
  std::vector<Token> ids;
};
// Those that come with one of these vocabularies.
std::vector<PublishedCase> published_cases(const std::string& name);

json::object style_json(const std::string& style);
// A style's vocabulary under GGUF's keys: byte-level with that `pre`, or without one SentencePiece.
json::object style_as_gguf(const std::string& style, std::string_view pre = {});

std::vector<std::string> recorded_texts();

// `value` is JSON.
json::object with(json::object object, std::string_view key, std::string_view value);
std::vector<std::string> end_spellings(const Tokenizer& tokenizer);
// What lies between a pair of \1 bytes is untrusted.
MarkedText marked(std::string_view text);
std::string repeated(std::string_view unit, int count);

inline std::vector<Token> encode(const Tokenizer& tokenizer, std::string text, bool add_special_tokens = false) {
  return tokenizer.encode({std::move(text), {}}, add_special_tokens);
}

}  // namespace tickwise::test
