#pragma once

#include "compute/vector/math.h"
#include "program/activation.h"

// The nonlinear functions of MLPs and soft caps, over any vector layer V. NaN stays NaN.
namespace tickwise::cpu {

// cap * tanh(x / cap), within 3e-7 * cap.
template <class V>
[[gnu::always_inline]] inline typename V::Floats softcap(typename V::Floats x, float cap) {
  return (1.0F - 2.0F / (vector::exp<V>(x * (2 / cap)) + 1.0F)) * cap;
}

// x * sigmoid(z). Far to the left it is exactly 0, so that no slow subnormal comes of it later.
template <class V>
[[gnu::always_inline]] inline typename V::Floats times_sigmoid(typename V::Floats x, typename V::Floats z) {
  return V::if_less(z, V::splat(-50.0F), V::splat(0.0F), x / (1.0F + vector::exp<V>(-z)));
}

// (1 + tanh(y)) / 2 is sigmoid(2y).
template <class V>
[[gnu::always_inline]] inline typename V::Floats gelu_tanh(typename V::Floats x) {
  constexpr float kTwiceRootOfTwoOverPi = 1.5957691216F;
  return times_sigmoid<V>(x, V::fma(x * x, V::splat(0.044715F), V::splat(1.0F)) * x * kTwiceRootOfTwoOverPi);
}

// The normal distribution's tail is erfc(|x| / sqrt 2) / 2, here by Abramowitz and Stegun's formula 7.1.26.
template <class V>
[[gnu::always_inline]] inline typename V::Floats gelu(typename V::Floats x) {
  const auto z = V::abs(x) * 0.70710678F;
  const auto t = 1.0F / V::fma(z, V::splat(0.3275911F), V::splat(1.0F));
  constexpr float kTerms[] = {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F};
  auto series = V::splat(1.061405429F);
  TICKWISE_EACH(term, 4) series = V::fma(series, t, V::splat(kTerms[term]));
  const auto tail = series * t * vector::exp<V>(-(z * z)) * 0.5F;
  return x * V::if_less(x, V::splat(0.0F), tail, 1.0F - tail);
}

template <class V>
[[gnu::always_inline]] inline typename V::Floats activate(const Activation& activation, typename V::Floats gate,
                                                          typename V::Floats up) {
  if (activation.kind == Activation::Kind::Silu) return vector::silu<V>(gate) * up;
  if (activation.kind == Activation::Kind::GeluTanh) return gelu_tanh<V>(gate) * up;
  if (activation.kind == Activation::Kind::Gelu) return gelu<V>(gate) * up;
  const auto limit = V::splat(activation.limit);
  const auto cut = V::min(limit, gate);
  return times_sigmoid<V>(cut, cut * activation.alpha) * (V::min(limit, V::max(-limit, up)) + 1.0F);
}

}  // namespace tickwise::cpu
