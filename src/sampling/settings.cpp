#include "sampling/settings.h"

#include <limits>

#include "base/error.h"
#include "sampling/dry.h"

namespace tickwise {
namespace {

constexpr float kLargestSetting = std::numeric_limits<float>::max();
constexpr float kAboveZero = std::numeric_limits<float>::denorm_min();

void check(std::string_view field, std::optional<float> value, float lowest, float highest, std::string_view range) {
  // Written so that a NaN fails.
  if (value && !(*value >= lowest && *value <= highest)) refuse_field(field, "must be {}, not {}", range, *value);
}

void check_at_least(std::string_view field, std::optional<int> value, int lowest) {
  if (value && *value < lowest) refuse_field(field, "must be at least {}, not {}", lowest, *value);
}

void validate_dry(const Sampling& sampling) {
  check("dry_multiplier", sampling.dry_multiplier, 0, kLargestSetting, "a finite number of at least 0");
  check("dry_base", sampling.dry_base, 1, kLargestSetting, "a finite number of at least 1");
  check_at_least("dry_allowed_length", sampling.dry_allowed_length, 0);
  check_at_least("dry_penalty_last_n", sampling.dry_penalty_last_n, -1);
  if (!sampling.dry_sequence_breakers) return;
  const std::vector<std::string>& breakers = *sampling.dry_sequence_breakers;
  if (breakers.size() > kMaxDryBreakers) {
    refuse_field("dry_sequence_breakers", "at most {} strings are allowed, not {}", kMaxDryBreakers, breakers.size());
  }
  for (const std::string& breaker : breakers) {
    if (breaker.size() <= kMaxDryBreakerBytes) continue;
    refuse_field("dry_sequence_breakers", "a string may have at most {} bytes, not {}", kMaxDryBreakerBytes,
                 breaker.size());
  }
}

}  // namespace

void validate_sampling(const Sampling& sampling, int vocabulary_size) {
  check("temperature", sampling.temperature, 0, kLargestSetting, "a finite number of at least 0");
  check_at_least("top_k", sampling.top_k, -1);
  check("top_p", sampling.top_p, 0, 1, "from 0 to 1");
  check("min_p", sampling.min_p, 0, 1, "from 0 to 1");
  check("typical_p", sampling.typical_p, kAboveZero, 1, "above 0 and at most 1");
  check("repetition_penalty", sampling.repetition_penalty, kAboveZero, kLargestSetting, "a finite number above 0");
  check("presence_penalty", sampling.presence_penalty, -2, 2, "from -2 to 2");
  check("frequency_penalty", sampling.frequency_penalty, -2, 2, "from -2 to 2");
  check("top_n_sigma", sampling.top_n_sigma, -kLargestSetting, kLargestSetting, "a finite number");
  validate_dry(sampling);
  check("xtc_probability", sampling.xtc_probability, 0, 1, "from 0 to 1");
  check("xtc_threshold", sampling.xtc_threshold, 0, 1, "from 0 to 1");
  if (const int version = sampling.mirostat.value_or(0); version != 0 && version != 2) {
    refuse_field("mirostat", "must be 0 for off or 2 for Mirostat 2, not {}", version);
  }
  check("mirostat_tau", sampling.mirostat_tau, 0, kLargestSetting, "a finite number of at least 0");
  check("mirostat_eta", sampling.mirostat_eta, 0, 1, "from 0 to 1");
  for (const auto& [token, bias] : sampling.logit_bias) {
    if (token < 0 || token >= vocabulary_size) {
      refuse_field("logit_bias", "token {} is outside the vocabulary of {} tokens", token, vocabulary_size);
    }
    check("logit_bias", bias, -100, 100, "from -100 to 100");
  }
}

Sampling with_defaults(Sampling sampling, const Sampling& defaults) {
  const auto fill = [&](auto field) {
    if (!(sampling.*field)) sampling.*field = defaults.*field;
  };
  for (const auto field :
       {&Sampling::temperature, &Sampling::top_p, &Sampling::min_p, &Sampling::typical_p, &Sampling::repetition_penalty,
        &Sampling::presence_penalty, &Sampling::frequency_penalty, &Sampling::top_n_sigma, &Sampling::dry_multiplier,
        &Sampling::dry_base, &Sampling::xtc_probability, &Sampling::xtc_threshold, &Sampling::mirostat_tau,
        &Sampling::mirostat_eta}) {
    fill(field);
  }
  for (const auto field :
       {&Sampling::top_k, &Sampling::dry_allowed_length, &Sampling::dry_penalty_last_n, &Sampling::mirostat}) {
    fill(field);
  }
  fill(&Sampling::dry_sequence_breakers);
  fill(&Sampling::seed);
  if (sampling.logit_bias.empty()) sampling.logit_bias = defaults.logit_bias;
  return sampling;
}

}  // namespace tickwise
