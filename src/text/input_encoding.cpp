#include "text/input_encoding.h"

#include <fmt/core.h>

#include <algorithm>
#include <initializer_list>

#include "text/tokenizer/normalizer.h"

namespace tickwise {
namespace {

std::vector<Token> joined(std::initializer_list<std::span<const Token>> parts) {
  std::size_t size = 0;
  for (const std::span<const Token> part : parts) size += part.size();
  std::vector<Token> tokens;
  tokens.reserve(size);
  for (const std::span<const Token> part : parts) tokens.insert(tokens.end(), part.begin(), part.end());
  return tokens;
}

std::size_t room_for_texts(std::size_t limit, std::size_t enclosure, std::size_t texts) {
  return std::max(limit, enclosure + texts) - enclosure;
}

}  // namespace

EnclosedText enclose(const Enclosure& enclosure, std::span<const Token> text, std::size_t limit) {
  const std::size_t kept =
      std::min(text.size(), room_for_texts(limit, enclosure.prefix.size() + enclosure.suffix.size(), 1));
  return {.tokens = joined({enclosure.prefix, text.first(kept), enclosure.suffix}), .dropped = text.size() - kept};
}

EnclosedText enclose(const Enclosure& enclosure, std::span<const Token> first, std::span<const Token> second,
                     std::size_t limit) {
  const std::size_t room =
      room_for_texts(limit, enclosure.prefix.size() + enclosure.separator.size() + enclosure.suffix.size(), 2);
  const std::size_t whole = first.size() + second.size();
  if (whole > room) {
    const bool first_is_longer = first.size() > second.size();
    std::span<const Token>& shorter = first_is_longer ? second : first;
    std::span<const Token>& longer = first_is_longer ? first : second;
    shorter = shorter.first(std::min(shorter.size(), room / 2));
    longer = longer.first(room - shorter.size());
  }
  const std::size_t before_second = enclosure.prefix.size() + first.size() + enclosure.separator.size();
  return {.tokens = joined({enclosure.prefix, first, enclosure.separator, second, enclosure.suffix}),
          .second_text = enclosure.types_second_text ? static_cast<int>(before_second) : 0,
          .dropped = whole - first.size() - second.size()};
}

std::vector<Token> encode_plain(const Tokenizer& tokenizer, std::string_view text, bool lower_case) {
  if (text.empty()) return {};
  MarkedText marked{.text = std::string(text), .untrusted = {{0, text.size()}}};
  if (lower_case) marked = Normalizer{{to_lowercase}}.apply(with_valid_utf8(marked));
  return tokenizer.encode(marked, false);
}

// The model was trained on these very words.
Enclosure RerankPrompt::enclosure(const Tokenizer& tokenizer) {
  constexpr const char* kBefore =
      "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
      "provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n";
  constexpr const char* kAfter = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";
  return {.prefix = tokenizer.encode({.text = kBefore}, false), .suffix = tokenizer.encode({.text = kAfter}, false)};
}

// Qwen's tokenizer always splits after the last line break, so the two texts can be tokenised apart.
std::string RerankPrompt::first_text(std::string_view instruction, std::string_view query) {
  constexpr std::string_view kWebSearch = "Given a web search query, retrieve relevant passages that answer the query";
  return fmt::format("<Instruct>: {}\n<Query>: {}\n", instruction.empty() ? kWebSearch : instruction, query);
}

std::string RerankPrompt::second_text(std::string_view document) {
  return fmt::format("<Document>: {}", document);
}

}  // namespace tickwise
