#pragma once

#include <cstdint>

// A loop over registers: `index` runs from 0 to a constant `count`, fully unrolled so that arrays indexed by it never
// reach memory. Sanitizers put them there anyway, and would take minutes to compile the unrolled form.
// NOLINTBEGIN(bugprone-macro-parentheses)
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TICKWISE_EACH(index, count) for (int index = 0; index < (count); ++index)
#else
#define TICKWISE_EACH(index, count) _Pragma("GCC unroll 16") for (int index = 0; index < (count); ++index)
#endif
// NOLINTEND(bugprone-macro-parentheses)

// Functions over any vector layer V.
namespace tickwise::vector {

// The most rows of a tile that is two vectors wide. Its sums take half of the registers, and operands the rest.
template <class V>
inline constexpr int kLargestTile = V::kRegisters / 4;

// How many of the `left` rows the next tile takes: 1, 2, 3, 4 or the most.
template <class V>
constexpr int tile_size(int left) {
  return left >= kLargestTile<V> ? kLargestTile<V> : left > 4 ? 4 : left;
}

// Within 2 ulp. Exactly 1 at 0, and exactly 0 below -80, so that no slow subnormal comes of it. NaN stays NaN.
template <class V>
[[gnu::always_inline]] inline typename V::Floats exp(typename V::Floats x) {
  const auto lowest = V::splat(-80.0F);
  const auto bounded = V::min(V::splat(88.0F), V::max(lowest, x));
  const auto power = V::round_to_ints(bounded * V::splat(1.44269504F));
  // x - power * ln 2, with ln 2 in two parts so that the first product is exact.
  auto rest = V::fma(V::to_floats(power), V::splat(-0.693359375F), bounded);
  rest = V::fma(V::to_floats(power), V::splat(2.12194440e-4F), rest);
  constexpr float kTaylor[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
  auto series = V::splat(1.0F / 5040);
  TICKWISE_EACH(term, 7) series = V::fma(series, rest, V::splat(kTaylor[term]));
  const auto two_to_power = V::as_floats(V::shift_left(V::add(power, V::splat(127)), 23));
  return V::if_less(x, lowest, V::splat(0.0F), series * two_to_power);
}

// Adding this to a float below 2^22 rounds it, and leaves the integer in the sum's low bits.
inline constexpr float kRoundingShift = 12582912.0F;

// round(x * factor), in the low 16 bits of each lane.
template <class V>
[[gnu::always_inline]] inline typename V::Ints scale_to_halves(typename V::Floats x, typename V::Floats factor) {
  return V::as_ints(V::fma(x, factor, V::splat(kRoundingShift)));
}

// 2^x for x from -126 to 127, within 4e-6 of itself, in half the time of exp. NaN stays NaN.
template <class V>
[[gnu::always_inline]] inline typename V::Floats quick_exp2(typename V::Floats x) {
  const auto shifted = x + (kRoundingShift + 127);
  const auto rest = x - (shifted - (kRoundingShift + 127));
  constexpr float kMinimax[] = {0.0559178603F, 0.240247448F, 0.693121815F, 0.999999261F};
  auto series = V::splat(0.00957010191F);
  TICKWISE_EACH(term, 4) series = V::fma(series, rest, V::splat(kMinimax[term]));
  return series * V::as_floats(V::shift_left(V::as_ints(shifted), 23));
}

template <class V>
[[gnu::always_inline]] inline typename V::Floats silu(typename V::Floats x) {
  return x / (V::splat(1.0F) + exp<V>(-x));
}

// Four bytes from any address, in every lane.
template <class V>
[[gnu::always_inline]] inline typename V::Ints splat_word(const void* from) {
  std::int32_t word = 0;
  __builtin_memcpy(&word, from, sizeof word);
  return V::splat(word);
}

}  // namespace tickwise::vector
