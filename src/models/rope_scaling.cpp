#include "models/rope_scaling.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace tickwise {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// `kept` is 1 for a pair that keeps its frequency and 0 for one that is slowed by the whole factor.
float blend(float frequency, double factor, double kept) {
  kept = std::clamp(kept, 0.0, 1.0);
  return static_cast<float>(frequency * (kept + (1 - kept) / factor));
}

}  // namespace

Rope plain_rope(int values, double base) {
  Rope rope;
  for (int i = 0; i < values; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(values);
    rope.frequencies.push_back(1 / std::pow(static_cast<float>(base), exponent));
  }
  return rope;
}

void scale_linearly(Rope& rope, double factor) {
  for (float& frequency : rope.frequencies) frequency /= static_cast<float>(factor);
}

void divide_frequencies(Rope& rope, std::span<const float> divisors) {
  for (std::size_t i = 0; i < divisors.size(); ++i) rope.frequencies[i] /= divisors[i];
}

void scale_llama3(Rope& rope, const Llama3Scaling& scaling) {
  const double few = scaling.few_turns;
  const double many = scaling.many_turns;
  for (float& frequency : rope.frequencies) {
    const double turns = scaling.original_context * double{frequency} / kTurn;
    frequency = blend(frequency, scaling.factor, turns >= many ? 1 : turns <= few ? 0 : (turns - few) / (many - few));
  }
}

double yarn_amplitude(double factor, double strength) {
  return factor <= 1 ? 1 : 0.1 * strength * std::log(factor) + 1;
}

void scale_yarn(Rope& rope, const Yarn& yarn) {
  std::vector<float>& frequencies = rope.frequencies;
  const auto pairs = static_cast<double>(frequencies.size());
  const auto pair_that_turns = [&](std::optional<double> turns, double usual) {
    return pairs * std::log(yarn.original_context / (kTurn * (turns > 0 ? *turns : usual))) / std::log(yarn.base);
  };
  double first = pair_that_turns(yarn.many_turns, 32);
  double last = pair_that_turns(yarn.few_turns, 1);
  if (yarn.whole_pairs.value_or(true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double span = first == last ? 0.001 : last - first;
  for (int i = 0; i < pairs; ++i) frequencies[i] = blend(frequencies[i], yarn.factor, 1 - (i - first) / span);
  rope.scale = static_cast<float>(yarn.amplitude.value_or(yarn_amplitude(yarn.factor, 1)));
}

double long_rope_amplitude(double factor, int original_context) {
  return factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original_context));
}

}  // namespace tickwise
