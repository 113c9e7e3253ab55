#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tickwise/request.h"

namespace tickwise {

class Tokenizer;

inline constexpr std::size_t kMaxDryBreakers = 64;
inline constexpr std::size_t kMaxDryBreakerBytes = 64;

// DRY ("don't repeat yourself") penalises a token that has followed the text's last few tokens before, the more so the
// longer that run of tokens is. Its time is linear in the window, whatever the text.
class DryPenalty {
 public:
  static bool is_on(const Sampling& sampling);

  // `sampling` has passed validate_sampling, and turns it on. The tokenizer must outlive it.
  DryPenalty(const Sampling& sampling, std::span<const Token> prompt, const Tokenizer& tokenizer);

  void append(Token token);
  // A logit that is finite stays so: a grammar may allow no other token.
  void apply(std::span<float> logits) const;

 private:
  // A shift-and search, so that a breaker is found however the tokens cut it.
  struct Breaker {
    std::size_t length = 0;
    std::uint64_t matched = 0;  // Bit i: the text ends with its first i + 1 bytes.
  };

  void add_breakers(std::span<const std::string> spellings);

  const Tokenizer* tokenizer_;
  double multiplier_;
  double base_;
  int allowed_length_;
  std::size_t window_;
  std::vector<Breaker> breakers_;
  std::vector<std::uint64_t> places_;  // [256, breakers]: where each breaker has each byte.
  std::vector<Token> tokens_;
  std::vector<bool> holds_breaker_;  // For each of tokens_.
  int unbroken_ = 0;                 // The tokens after the last one in which a breaker ends.
};

}  // namespace tickwise
