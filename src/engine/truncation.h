#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/model_text.h"

namespace tickwise {

// Shortens a prompt so that there is room for its answer. Cuts move in steps of a quarter of the context,
// so a growing conversation keeps its cut, and with it its cached prefix, for many turns.
class Truncation {
 public:
  Truncation(int context, std::optional<int> max_tokens);

  std::size_t limit() const { return limit_; }
  bool fits(std::span<const Token> tokens) const { return tokens.size() <= limit_; }

  // Drops the oldest of tokens that do not fit, except a leading control token such as BOS.
  std::vector<Token> of_tokens(const Tokenizer& tokenizer, std::span<const Token> tokens) const;

  // Drops the oldest turns after the system prompt, then the last turn's oldest calls with their results, and then
  // the start of the longest message that is left.
  // The result may still not fit, when the system prompt is too long.
  Chat of_chat(const ModelText& text, const Chat& chat) const;

 private:
  std::vector<std::size_t> cuts(const Tokenizer& tokenizer, const Chat& chat, std::size_t first_turn) const;
  std::size_t to_drop(std::size_t excess, std::size_t available) const;

  std::size_t limit_;
  std::size_t step_;
};

}  // namespace tickwise
