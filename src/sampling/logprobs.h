#pragma once

#include <array>
#include <span>

#include "tickwise/request.h"

namespace tickwise {

struct ScoredToken {
  Token token = 0;
  float logprob = 0;
};

// Stands for the logarithm of zero, which JSON cannot hold. OpenAI's API uses the same value.
inline constexpr float kLowestLogprob = -9999;

// The log-softmax of one row of logits. A NaN counts as minus infinity.
class RowLogprobs {
 public:
  RowLogprobs() = default;
  // Keeps the `top_count` most likely tokens, up to kMaxTopLogprobs. Throws Status::Unknown if no logit is usable.
  RowLogprobs(std::span<const float> logits, int top_count);

  // The logprob of a token of the row that has this logit. Always finite.
  float of(float logit) const;
  // Most likely first; ties go to the lower id.
  std::span<const ScoredToken> top() const { return std::span(top_).first(top_count_); }

 private:
  float largest_ = 0;
  float log_sum_ = 0;  // Of exp(logit - largest_).
  std::array<ScoredToken, kMaxTopLogprobs> top_;
  int top_count_ = 0;
};

}  // namespace tickwise
