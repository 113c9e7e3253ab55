#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace tickwise {

// How a model is asked to fill in the middle: a marker, the text before, a marker, the text after, and a third marker.
class Infill {
 public:
  // From the keys of GGUF metadata, or by the markers' spellings. Nothing if the model lacks one of the three.
  static std::optional<Infill> find(const json::object& metadata, const Tokenizer& tokenizer);

  // `before` may spell control tokens, as any raw prompt may. `after` never does.
  std::vector<Token> encode(std::string_view before, std::string_view after, bool add_special_tokens) const;

  // Cuts what encode() gave to `limit` tokens, as far as its markers allow, and keeps what is nearest to the gap.
  // The text after it gets a quarter of the room, and whatever the text before it leaves.
  std::vector<Token> shortened(std::span<const Token> tokens, std::size_t limit) const;

  // The tokenizer's, and the markers with which a model goes on to another gap or file. Sorted.
  std::span<const Token> end_tokens() const { return end_tokens_; }

 private:
  explicit Infill(const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {}

  std::vector<Token> encode_after(std::string_view text) const;

  const Tokenizer* tokenizer_;
  Token prefix_ = 0;
  Token suffix_ = 0;
  Token middle_ = 0;
  std::vector<Token> end_tokens_;
};

}  // namespace tickwise
