#include "sampling/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/clock.h"
#include "base/ids.h"
#include "sampling/random.h"
#include "sampling/row_math.h"

namespace tickwise {

Sampler::Sampler(const Sampling& sampling, int choice, std::span<const Token> prompt)
    : filters_{sampling.temperature.value_or(1), sampling.top_k.value_or(0), sampling.top_p.value_or(1),
               sampling.min_p.value_or(0), sampling.typical_p.value_or(1)},
      repetition_penalty_(sampling.repetition_penalty.value_or(1)),
      presence_penalty_(sampling.presence_penalty.value_or(0)),
      frequency_penalty_(sampling.frequency_penalty.value_or(0)),
      seed_(sampling.seed ? *sampling.seed : random_bits()),
      choice_(choice) {
  if (repetition_penalty_ != 1 && !prompt.empty()) {
    std::vector<bool> in_prompt(std::ranges::max(prompt) + 1);
    for (const Token token : prompt) in_prompt[token] = true;
    for (Token token = 0; token < std::ssize(in_prompt); ++token) {
      if (in_prompt[token]) adjustments_.push_back({.token = token, .seen = true});
    }
  }
  for (const auto& [token, bias] : sampling.logit_bias) adjustment(token).bias = bias;
}

Sampler::Adjustment& Sampler::adjustment(Token token) {
  const auto place = std::ranges::lower_bound(adjustments_, token, {}, &Adjustment::token);
  return place != adjustments_.end() && place->token == token ? *place : *adjustments_.insert(place, {.token = token});
}

float Sampler::adjusted(float logit, const Adjustment& adjustment) const {
  if (!std::isfinite(logit)) return logit;
  logit += adjustment.bias;
  if (adjustment.seen) logit = logit > 0 ? logit / repetition_penalty_ : logit * repetition_penalty_;
  if (adjustment.output_count > 0) logit -= presence_penalty_ + frequency_penalty_ * adjustment.output_count;
  // An extreme penalty must not overflow and so make a token unusable.
  return std::clamp(logit, std::numeric_limits<float>::lowest(), std::numeric_limits<float>::max());
}

Sample Sampler::sample(std::span<float> logits, std::span<const Token> banned, std::optional<int> logprobs) const {
  const Clock::time_point start = Clock::now();
  Sample result;
  thread_local std::vector<float> raw;
  if (logprobs) {
    result.row = RowLogprobs(logits, *logprobs);
    raw.assign(logits.begin(), logits.end());
  }
  const auto in_row = [&](Token token) { return token >= 0 && token < std::ssize(logits); };
  for (const Adjustment& each : adjustments_) {
    if (in_row(each.token)) logits[each.token] = adjusted(logits[each.token], each);
  }
  for (const Token token : banned) {
    if (in_row(token)) logits[token] = -std::numeric_limits<float>::infinity();
  }
  if (filters_.temperature != 0) logits_to_weights(logits, filters_);
  result.processing_seconds = seconds_since(start);
  if (filters_.temperature == 0) {
    result.token = find_peak(logits).token;
  } else {
    result.token = pick_by_weight(logits, random_fraction(seed_, choice_, position_, Purpose::PickToken));
  }
  if (logprobs) result.logprob = result.row.of(raw[result.token]);
  return result;
}

void Sampler::accept(Token token) {
  ++position_;
  if (repetition_penalty_ == 1 && presence_penalty_ == 0 && frequency_penalty_ == 0) return;
  Adjustment& entry = adjustment(token);
  entry.seen = true;
  ++entry.output_count;
}

}  // namespace tickwise
