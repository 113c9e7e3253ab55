#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/tile_loads.h"
#include "compute/vector/math.h"

// One tile of weights times a few tokens. A register tile holds `Panels` vectors of rows for `Tokens` tokens. Whatever
// its shape, an output goes through the same float operations in the same order, so its bits do not depend on the
// batch.
namespace tickwise::cpu {

// A token's first block. Its others follow kTileTokens apart.
template <class Input>
[[gnu::always_inline]] inline const Input* input_of(const ProductTask& task, int token) {
  return reinterpret_cast<const Input*>(task.input) + token / kTileTokens * kTileTokens * task.blocks +
         token % kTileTokens;
}

// Walks through the weights that are needed next, a little with each piece of arithmetic.
template <class V>
struct Prefetcher {
  const std::byte* next;
  std::size_t advance;  // Bytes for each line of weights that is used: a line's size over the number of passes.

  template <std::size_t BytesUsed>
  [[gnu::always_inline]] void touch() {
    const std::size_t bytes = BytesUsed / 64 * advance;
    for (std::size_t at = 0; at < bytes; at += 64) __builtin_prefetch(next + at);
    next += bytes;
  }
};

// The steps of dot_group, where one instruction takes two tokens and two steps.
template <class V, class T, int Panels, int Tokens, class Input>
[[gnu::always_inline]] inline void add_step_pairs(const T& tile, int run, int member, int row, const Input* input,
                                                  typename V::Ints (&dots)[Panels][Tokens]) {
  using Dot = typename V::template PairDot<kDotBits<T>>;
  const int group = run * T::kRunGroups + member;
  TICKWISE_EACH(t, Tokens / 2)
    TICKWISE_EACH(p, Panels) Dot::begin(dots[p][2 * t], dots[p][2 * t + 1]);
  TICKWISE_EACH(pair, T::kGroupSteps / 2) {
    typename V::Ints codes[Panels][2];
    TICKWISE_EACH(p, Panels) {
      TICKWISE_EACH(i, 2)
        codes[p][i] = load_codes<V, T>(tile.runs[run], member * T::kGroupSteps + 2 * pair + i, row + p * V::kLanes);
      Dot::arrange(codes[p][0], codes[p][1]);
    }
    const int column = 4 * (group * T::kGroupSteps + 2 * pair);
    TICKWISE_EACH(t, Tokens / 2) {
      const auto bytes = Dot::load(input[2 * t].codes + column, input[2 * t + 1].codes + column);
      TICKWISE_EACH(p, Panels)
        TICKWISE_EACH(i, 2) dots[p][2 * t + i] = Dot::step(dots[p][2 * t + i], codes[p][i], bytes);
    }
  }
  TICKWISE_EACH(t, Tokens / 2)
    TICKWISE_EACH(p, Panels) Dot::end(dots[p][2 * t], dots[p][2 * t + 1]);
}

// The exact integer dot products of one group, `member` of a run.
template <class V, class T, int Panels, int Tokens, class Input>
[[gnu::always_inline]] inline void dot_group(const T& tile, int run, int member, int row, const Input* input,
                                             typename V::Ints (&dots)[Panels][Tokens]) {
  using Dot = typename V::template Dot<kDotBits<T>>;
  const int group = run * T::kRunGroups + member;
  TICKWISE_EACH(t, Tokens)
    TICKWISE_EACH(p, Panels) dots[p][t] = Dot::start(zero_point_offset<T>(input[t], group));
  if constexpr (V::kHasPairDot && Tokens % 2 == 0) return add_step_pairs<V>(tile, run, member, row, input, dots);
  TICKWISE_EACH(step, T::kGroupSteps) {
    typename V::Ints codes[Panels];
    TICKWISE_EACH(p, Panels)
      codes[p] = load_codes<V, T>(tile.runs[run], member * T::kGroupSteps + step, row + p * V::kLanes);
    TICKWISE_EACH(t, Tokens) {
      const auto bytes = vector::splat_word<V>(input[t].codes + 4 * (group * T::kGroupSteps + step));
      TICKWISE_EACH(p, Panels) dots[p][t] = Dot::step(dots[p][t], codes[p], bytes);
    }
  }
}

// Adds a group's dot products times its scale, where bytes multiply into the 16-bit halves of a lane. Widening is a
// multiplication too, and those bound the rate, so it is done as seldom as is exact, and applies the scale.
template <class V, class T, int Panels, int Tokens, class Input>
[[gnu::always_inline]] inline void add_group_in_halves(const T& tile, int run, int member, int row, const Input* input,
                                                       typename V::Ints (&totals)[Panels][Tokens]) {
  // Halves that start from the zero point's term may wrap on the way, and still end right.
  constexpr bool kCentered = T::kGroups > 1 && !T::kHasMinimum;
  constexpr int kLargestStep = 2 * 127 * (kCentered ? T::kZeroPoint : (1 << T::kLevelBits) - 1);
  constexpr int kSteps = T::kGroupSteps * kLargestStep <= INT16_MAX ? T::kGroupSteps : T::kGroupSteps / 2;
  static_assert(kSteps * kLargestStep <= INT16_MAX && (!kCentered || (kSteps == 4 && T::kGroupSteps == 4)));
  const int group = run * T::kRunGroups + member;
  TICKWISE_EACH(part, T::kGroupSteps / kSteps) {
    typename V::Ints halves[Panels][Tokens];
    TICKWISE_EACH(t, Tokens) {
      auto start = V::splat(0);
      if constexpr (kCentered) start = V::splat(input[t].offsets[group]);
      if constexpr (kCentered && T::kLevelBits < 6) start = V::shift_halves_right(start, 6 - T::kLevelBits);
      TICKWISE_EACH(p, Panels) halves[p][t] = start;
    }
    TICKWISE_EACH(i, kSteps) {
      const int step = part * kSteps + i;
      typename V::Ints codes[Panels];
      TICKWISE_EACH(p, Panels)
        codes[p] = load_codes<V, T>(tile.runs[run], member * T::kGroupSteps + step, row + p * V::kLanes);
      TICKWISE_EACH(t, Tokens) {
        const auto bytes = vector::splat_word<V>(input[t].codes + 4 * (group * T::kGroupSteps + step));
        TICKWISE_EACH(p, Panels) halves[p][t] = V::step_in_halves(halves[p][t], codes[p], bytes);
      }
    }
    TICKWISE_EACH(p, Panels) {
      auto scales = V::splat(0x00010001);
      if constexpr (T::kGroups > 1) {
        const auto scale = load_scale<V>(tile, run, member, row + p * V::kLanes);
        scales = V::pair_up(scale, scale);
      }
      TICKWISE_EACH(t, Tokens) totals[p][t] = V::dot_pairs(totals[p][t], halves[p][t], scales);
    }
  }
}

// The sum over a tile's groups of their dot products times their scales.
template <class V, class T, int Panels, int Tokens, class Input>
[[gnu::always_inline]] inline void dot_tile(const T& tile, int row, const Input* input, Prefetcher<V>& prefetcher,
                                            typename V::Ints (&totals)[Panels][Tokens]) {
  constexpr bool kInHalves = V::kSumsInHalves && T::kLevelBits < 8;
  if constexpr (T::kGroups == 1) {
    prefetcher.template touch<sizeof(T)>();
    if constexpr (kInHalves) {
      TICKWISE_EACH(t, Tokens)
        TICKWISE_EACH(p, Panels) totals[p][t] = V::splat(zero_point_offset<T>(input[t], 0));
      add_group_in_halves<V>(tile, 0, 0, row, input, totals);
    } else {
      dot_group<V, T>(tile, 0, 0, row, input, totals);
    }
  } else {
    TICKWISE_EACH(p, Panels)
      TICKWISE_EACH(t, Tokens) totals[p][t] = V::splat(0);
    for (int run = 0; run < T::kRuns; ++run) {
      prefetcher.template touch<sizeof(typename T::Run)>();
      TICKWISE_EACH(member, T::kRunGroups) {
        if constexpr (kInHalves) {
          add_group_in_halves<V>(tile, run, member, row, input, totals);
        } else {
          typename V::Ints dots[Panels][Tokens];
          dot_group<V, T>(tile, run, member, row, input, dots);
          TICKWISE_EACH(p, Panels) {
            const auto scale = load_scale<V>(tile, run, member, row + p * V::kLanes);
            TICKWISE_EACH(t, Tokens) totals[p][t] = V::add(totals[p][t], V::multiply(dots[p][t], scale));
          }
        }
      }
    }
    prefetcher.template touch<sizeof(T) - sizeof(tile.runs)>();
  }
}

// value - dmin * (the sum over a tile's groups of their minimums times their inputs' sums)
template <class V, class T, class Input>
[[gnu::always_inline]] inline typename V::Floats subtract_minimums(typename V::Floats value, typename V::Floats dmin,
                                                                   const T& tile, int row, const Input& input,
                                                                   const std::int16_t* narrow_sums) {
  if constexpr (T::kGroups == 1) {
    return V::fma(V::to_floats(V::splat(input.offsets[0])), dmin * V::splat(0.125F), value);
  } else {
    const std::int16_t* sums = T::kGroupSteps == 8 ? input.sums : narrow_sums;
    auto total = V::splat(0);
    TICKWISE_EACH(pair, T::kGroups / 2)
      total = V::dot_pairs(total, load_minimums<V>(tile, pair, row), vector::splat_word<V>(sums + 2 * pair));
    return V::fma(V::to_floats(total), -dmin, value);
  }
}

// Sums stay in integers to the end of the block, and then take one float step. `shared` has each panel's factors,
// where the tile has none.
template <class V, class T, int Panels, int Tokens, class Input>
[[gnu::always_inline]] inline void add_quantized_tile(const T& tile, const RowFactors<V>* shared, int row,
                                                      const Input* input, Prefetcher<V>& prefetcher,
                                                      typename V::Floats (&sums)[Panels][Tokens]) {
  // Of each 16 inputs. Only Q2_K needs them, so they do not take room in the InputBlock.
  std::int16_t narrow_sums[Tokens][16];
  if constexpr (T::kHasMinimum && T::kGroupSteps == 4) {
    for (int t = 0; t < Tokens; ++t) {
      for (int group = 0; group < 16; ++group) {
        const std::int32_t word = input[t].offsets[group];
        const std::int32_t offset = V::kSumsInHalves ? static_cast<std::int16_t>(word) + (word >> 16) : word;
        narrow_sums[t][group] = static_cast<std::int16_t>(-offset >> 5);
      }
    }
  }
  typename V::Ints totals[Panels][Tokens];
  dot_tile<V>(tile, row, input, prefetcher, totals);
  TICKWISE_EACH(p, Panels) {
    const int first = row + p * V::kLanes;
    RowFactors<V> factors;
    if constexpr (SharesFactors<T>) {
      factors = shared[p];
    } else {
      factors = load_factors<V>(tile, first);
    }
    TICKWISE_EACH(t, Tokens) {
      auto value = V::to_floats(totals[p][t]) * factors.d;
      if constexpr (T::kHasMinimum)
        value = subtract_minimums<V>(value, factors.dmin, tile, first, input[t], narrow_sums[t]);
      sums[p][t] = V::fma(value, V::splat(input[t].scale), sums[p][t]);
    }
  }
}

template <class V, TensorType Type>
[[gnu::always_inline]] inline typename V::Floats load_column(const Tile<Type>& tile, int column, int row) {
  if constexpr (Type == TensorType::F32) {
    return V::load(tile.values[column][row]);
  } else if constexpr (Type == TensorType::F16) {
    return V::load_f16(tile.values[column][row]);
  } else {
    const auto pairs = V::load_bytes(tile.values[column / 2][row]);
    return V::as_floats(column % 2 == 0 ? V::shift_left(pairs, 16) : pairs & V::splat(~0xFFFF));
  }
}

template <class V, TensorType Type, int Panels, int Tokens, class Input>
[[gnu::always_inline]] inline void add_float_tile(const Tile<Type>& tile, int row, const Input* input,
                                                  Prefetcher<V>& prefetcher,
                                                  typename V::Floats (&sums)[Panels][Tokens]) {
  for (int pair = 0; pair < Tile<Type>::kColumns / 2; ++pair) {
    if (pair % 4 == 0) prefetcher.template touch<sizeof(tile) / (Tile<Type>::kColumns / 8)>();
    if constexpr (Type == TensorType::BF16 && V::kHasBf16Dot) {
      TICKWISE_EACH(t, Tokens) {
        const auto values = vector::splat_word<V>(input[t].values + 2 * pair);
        TICKWISE_EACH(p, Panels)
          sums[p][t] = V::dot_bf16(sums[p][t], V::load_bytes(tile.values[pair][row + p * V::kLanes]), values);
      }
    } else {
      TICKWISE_EACH(half, 2) {
        typename V::Floats weights[Panels];
        TICKWISE_EACH(p, Panels) weights[p] = load_column<V>(tile, 2 * pair + half, row + p * V::kLanes);
        TICKWISE_EACH(t, Tokens) {
          const auto value = V::splat(input[t].values[2 * pair + half]);
          TICKWISE_EACH(p, Panels) sums[p][t] = V::fma(weights[p], value, sums[p][t]);
        }
      }
    }
  }
}

}  // namespace tickwise::cpu
