#include "sampling/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/clock.h"
#include "base/error.h"
#include "base/ids.h"
#include "sampling/random.h"
#include "sampling/row_math.h"

namespace tickwise {
namespace {

// The defaults are llama.cpp's.
constexpr float kXtcThreshold = 0.1;
constexpr float kMirostatTau = 5;
constexpr float kMirostatEta = 0.1;

void apply_mask(std::span<float> logits, std::span<const std::uint32_t> allowed) {
  constexpr float kBanned = -std::numeric_limits<float>::infinity();
  for (std::size_t word = 0; word < allowed.size(); ++word) {
    const std::span<float> part = logits.subspan(32 * word, std::min<std::size_t>(32, logits.size() - 32 * word));
    if (allowed[word] == 0) {
      std::ranges::fill(part, kBanned);
      continue;
    }
    for (std::uint32_t banned = ~allowed[word]; banned != 0; banned &= banned - 1) {
      if (const std::size_t bit = std::countr_zero(banned); bit < part.size()) part[bit] = kBanned;
    }
  }
}

}  // namespace

Sampler::Sampler(const Sampling& sampling, int choice, std::span<const Token> prompt, const Tokenizer* tokenizer)
    : filters_{sampling.temperature.value_or(1), sampling.top_k.value_or(0), sampling.top_p.value_or(1),
               sampling.min_p.value_or(0), sampling.typical_p.value_or(1)},
      repetition_penalty_(sampling.repetition_penalty.value_or(1)),
      presence_penalty_(sampling.presence_penalty.value_or(0)),
      frequency_penalty_(sampling.frequency_penalty.value_or(0)),
      top_n_sigma_(sampling.top_n_sigma.value_or(0)),
      xtc_probability_(sampling.xtc_probability.value_or(0)),
      xtc_threshold_(sampling.xtc_threshold.value_or(kXtcThreshold)),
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
  if (DryPenalty::is_on(sampling)) {
    if (tokenizer == nullptr) fail(Status::Unknown, "DRY needs a tokenizer");
    dry_.emplace(sampling, prompt, *tokenizer);
  }
  if (sampling.mirostat == 2 && filters_.temperature != 0) {
    const double tau = sampling.mirostat_tau.value_or(kMirostatTau);
    mirostat_ = {.tau = tau, .eta = sampling.mirostat_eta.value_or(kMirostatEta), .mu = 2 * tau};
  }
}

// Turns logits into weights.
void Sampler::shape(std::span<float> row) const {
  if (mirostat_) {
    logits_to_weights(row, {.temperature = filters_.temperature});
    keep_unsurprising(row, mirostat_->mu);
    return;
  }
  if (top_n_sigma_ > 0) keep_near_peak(row, top_n_sigma_);
  logits_to_weights(row, filters_);
  if (random_fraction(seed_, choice_, position_, DrawPurpose::ExcludeTopChoices) < xtc_probability_) {
    exclude_top_choices(row, xtc_threshold_);
  }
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

Sample Sampler::sample(std::span<float> logits, std::span<const Token> banned, std::optional<int> logprobs,
                       std::span<const std::uint32_t> allowed) const {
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
  if (dry_) dry_->apply(logits);
  for (const Token token : banned) {
    if (in_row(token)) logits[token] = -std::numeric_limits<float>::infinity();
  }
  apply_mask(logits, allowed);
  if (filters_.temperature != 0) shape(logits);
  result.processing_seconds = seconds_since(start);
  if (filters_.temperature == 0) {
    result.token = find_peak(logits).token;
  } else {
    result.token = pick_by_weight(logits, random_fraction(seed_, choice_, position_, DrawPurpose::PickToken));
  }
  if (mirostat_) result.surprise = std::log2(sum_of(logits) / logits[result.token]);
  if (logprobs) result.logprob = result.row.of(raw[result.token]);
  return result;
}

void Sampler::accept(const Sample& sample) {
  accept(sample.token);
  if (mirostat_ && sample.surprise) mirostat_->mu -= mirostat_->eta * (*sample.surprise - mirostat_->tau);
}

void Sampler::accept(Token token) {
  ++position_;
  if (dry_) dry_->append(token);
  if (repetition_penalty_ == 1 && presence_penalty_ == 0 && frequency_penalty_ == 0) return;
  Adjustment& entry = adjustment(token);
  entry.seen = true;
  ++entry.output_count;
}

}  // namespace tickwise
