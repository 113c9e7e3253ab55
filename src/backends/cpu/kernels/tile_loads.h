#pragma once

#include "backends/cpu/kernels/layout.h"
#include "compute/vector/math.h"

// From a quantised tile's bytes to vectors, each for the rows from `row` on. All that tells the types apart is here.
namespace tickwise::cpu {

// The width that the dot products see. None has a faster way for fewer than four bits.
template <class T>
inline constexpr int kDotBits = T::kLevelBits < 4 ? 4 : T::kLevelBits;

// The levels of one of a run's steps, one to a byte.
template <class V, class T>
[[gnu::always_inline]] inline typename V::Ints load_codes(const typename T::Run& run, int step, int row) {
  auto codes = V::load_bytes(run.low[step / T::kStepsInByte] + 4 * row);
  if constexpr (T::kLowBits < 8) {
    constexpr std::int32_t kMask = 0x01010101 * ((1 << T::kLowBits) - 1);
    codes = V::shift_left(codes, step % T::kStepsInByte * -T::kLowBits) & V::splat(kMask);
  }
  if constexpr (T::kHighBits > 0) {
    constexpr std::int32_t kMask = (0x01010101 << T::kLowBits) * ((1 << T::kHighBits) - 1);
    codes |=
        V::shift_left(V::load_bytes(run.high.at[0] + 4 * row), T::kLowBits - step * T::kHighBits) & V::splat(kMask);
  }
  if constexpr (T::kHasLookup) codes = V::look_up(T::Levels::kLevels.at, codes);
  return codes;
}

// -(the sum of a group's inputs) times the zero point.
template <class T, class Input>
[[gnu::always_inline]] inline std::int32_t zero_point_offset(const Input& input, int group) {
  if constexpr (T::kHasMinimum) {
    return 0;
  } else if constexpr (T::kColumns == 32) {
    return input.offsets[T::kLevelBits == 8 ? 2 : T::kLevelBits - 4];
  } else if constexpr (T::kGroupSteps == 8) {
    return -T::kZeroPoint * input.sums[group];
  } else {
    return input.offsets[group] >> (6 - T::kLevelBits);
  }
}

// Of group `member` of a run.
template <class V, class T>
[[gnu::always_inline]] inline typename V::Ints load_scale(const T& tile, int run, int member, int row) {
  if constexpr (T::kScalesInMinimums) {
    return V::shift_left(V::widen_byte_pairs(tile.minimums.at[run][row]), -16 * member) & V::splat(15);
  } else {
    return V::widen_bytes(tile.scales.at[run * T::kRunGroups + member] + row);
  }
}

// Of two groups, as 16-bit halves.
template <class V, class T>
[[gnu::always_inline]] inline typename V::Ints load_minimums(const T& tile, int pair, int row) {
  const auto bytes = V::widen_byte_pairs(tile.minimums.at[pair][row]);
  return T::kScalesInMinimums ? V::shift_left(bytes, -4) & V::splat(0x000F000F) : bytes;
}

template <class V>
struct RowFactors {
  typename V::Floats d;
  typename V::Floats dmin;
};

template <class V, class T>
[[gnu::always_inline]] inline RowFactors<V> load_factors(const T& tile, int row) {
  return {V::load_f16(tile.factors.at[0] + row), V::load_f16(tile.factors.at[T::kHasMinimum] + row)};
}

// In these two, `half` is 0 for the first stretch and 1 for the second.

// The exponent 0 gives 0, and not 2^-128.
template <class V>
[[gnu::always_inline]] inline RowFactors<V> load_factors(const ExponentFactors& factors, int half, int row) {
  const auto bits = V::shift_left(V::widen_byte_pairs(factors.exponents[row]), 23 - 16 * half) & V::splat(0xFF << 23);
  return {V::as_floats(bits) * V::splat(0.5F), V::splat(0.0F)};
}

template <class V>
[[gnu::always_inline]] inline RowFactors<V> load_factors(const ZeroPointFactors& factors, int half, int row) {
  const auto top = V::shift_left(V::load_bytes(factors.top[row]), 16 - 16 * half) & V::splat(~0xFFFF);
  const auto rest = V::shift_left(V::widen_byte_pairs(factors.rest[row]), 16 - 16 * half);
  const auto d = V::as_floats(top | (V::shift_left(rest, -8) & V::splat(ZeroPointFactors::kScaleMask << 8)));
  return {d, d * V::to_floats(V::shift_left(rest, -16) & V::splat(ZeroPointFactors::kZeroMask))};
}

}  // namespace tickwise::cpu
