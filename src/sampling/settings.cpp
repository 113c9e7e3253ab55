#include "sampling/settings.h"

#include <limits>

#include "base/error.h"

namespace tickwise {
namespace {

constexpr float kLargestSetting = std::numeric_limits<float>::max();
constexpr float kAboveZero = std::numeric_limits<float>::denorm_min();

void check(std::string_view field, std::optional<float> value, float lowest, float highest, std::string_view range) {
  // Written so that a NaN fails.
  if (value && !(*value >= lowest && *value <= highest)) refuse_field(field, "must be {}, not {}", range, *value);
}

}  // namespace

void validate_sampling(const Sampling& sampling, int vocabulary_size) {
  check("temperature", sampling.temperature, 0, kLargestSetting, "a finite number of at least 0");
  if (sampling.top_k && *sampling.top_k < -1) refuse_field("top_k", "must be at least -1, not {}", *sampling.top_k);
  check("top_p", sampling.top_p, 0, 1, "from 0 to 1");
  check("min_p", sampling.min_p, 0, 1, "from 0 to 1");
  check("typical_p", sampling.typical_p, kAboveZero, 1, "above 0 and at most 1");
  check("repetition_penalty", sampling.repetition_penalty, kAboveZero, kLargestSetting, "a finite number above 0");
  check("presence_penalty", sampling.presence_penalty, -2, 2, "from -2 to 2");
  check("frequency_penalty", sampling.frequency_penalty, -2, 2, "from -2 to 2");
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
  for (const auto field : {&Sampling::temperature, &Sampling::top_p, &Sampling::min_p, &Sampling::typical_p,
                           &Sampling::repetition_penalty, &Sampling::presence_penalty, &Sampling::frequency_penalty}) {
    fill(field);
  }
  fill(&Sampling::top_k);
  fill(&Sampling::seed);
  if (sampling.logit_bias.empty()) sampling.logit_bias = defaults.logit_bias;
  return sampling;
}

}  // namespace tickwise
