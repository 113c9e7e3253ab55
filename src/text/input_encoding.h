#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

// The tokens that an embedding model or a reranker reads. The strings are a request's, so they spell no control token.
namespace tickwise {

struct EnclosedText {
  std::vector<Token> tokens;
  int second_text = 0;      // Unless 0, the tokens from this index on have type 1.
  std::size_t dropped = 0;  // Tokens that did not fit.
};

// Both cut texts at their ends to come to `limit` tokens, and always keep the enclosure and a token of each text.
// So the result is longer where `limit` is too small for those.
EnclosedText enclose(const Enclosure& enclosure, std::span<const Token> text, std::size_t limit);
// The longer text loses tokens first, as in transformers.
EnclosedText enclose(const Enclosure& enclosure, std::span<const Token> first, std::span<const Token> second,
                     std::size_t limit);

// `lower_case` is for a model whose pipeline does that before the tokenizer.
std::vector<Token> encode_plain(const Tokenizer& tokenizer, std::string_view text, bool lower_case = false);

// The chat in which Qwen3's reranker is asked whether a document is relevant. Its next token would be "yes" or "no".
struct RerankPrompt {
  static Enclosure enclosure(const Tokenizer& tokenizer);
  // An empty instruction is the one for web search that the model's makers use.
  static std::string first_text(std::string_view instruction, std::string_view query);
  static std::string second_text(std::string_view document);
};

}  // namespace tickwise
