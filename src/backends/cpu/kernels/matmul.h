#pragma once

#include "backends/cpu/kernels/finish.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/tile_loads.h"
#include "compute/vector/math.h"

// Matrix products. A register tile holds `Panels` vectors of rows for `Tokens` tokens. Whatever its shape, an output
// goes through the same float operations in the same order, so its bits do not depend on the batch.
namespace tickwise::cpu {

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

// The steps of dot_group, where two steps' products are added before they are widened.
template <class V, class T, int Panels, int Tokens, class Input>
[[gnu::always_inline]] inline void add_double_steps(const T& tile, int run, int member, int row, const Input* input,
                                                    typename V::Ints (&dots)[Panels][Tokens]) {
  const int group = run * T::kRunGroups + member;
  TICKWISE_EACH(pair, T::kGroupSteps / 2) {
    typename V::Ints codes[Panels][2];
    TICKWISE_EACH(p, Panels)
      TICKWISE_EACH(i, 2)
        codes[p][i] = load_codes<V, T>(tile.runs[run], member * T::kGroupSteps + 2 * pair + i, row + p * V::kLanes);
    TICKWISE_EACH(t, Tokens) {
      const std::int8_t* first = input[t].codes + 4 * (group * T::kGroupSteps + 2 * pair);
      const typename V::Ints bytes[] = {vector::splat_word<V>(first), vector::splat_word<V>(first + 4)};
      TICKWISE_EACH(p, Panels) dots[p][t] = V::template Dot<kDotBits<T>>::double_step(dots[p][t], codes[p], bytes);
    }
  }
}

// The exact integer dot products of one group, `member` of a run, before Dot::finish.
template <class V, class T, int Panels, int Tokens, class Input>
[[gnu::always_inline]] inline void dot_group(const T& tile, int run, int member, int row, const Input* input,
                                             typename V::Ints (&dots)[Panels][Tokens]) {
  using Dot = typename V::template Dot<kDotBits<T>>;
  const int group = run * T::kRunGroups + member;
  TICKWISE_EACH(t, Tokens)
    TICKWISE_EACH(p, Panels) dots[p][t] = Dot::start(zero_point_offset<T>(input[t], group));
  if constexpr (V::kHasPairDot && Tokens % 2 == 0) return add_step_pairs<V>(tile, run, member, row, input, dots);
  if constexpr (Dot::kHasDoubleStep) return add_double_steps<V>(tile, run, member, row, input, dots);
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

// The sum over a tile's groups of their dot products times their scales.
template <class V, class T, int Panels, int Tokens, class Input>
[[gnu::always_inline]] inline void dot_tile(const T& tile, int row, const Input* input, Prefetcher<V>& prefetcher,
                                            typename V::Ints (&totals)[Panels][Tokens]) {
  using Dot = typename V::template Dot<kDotBits<T>>;
  if constexpr (T::kGroups == 1) {
    prefetcher.template touch<sizeof(T)>();
    dot_group<V, T>(tile, 0, 0, row, input, totals);
    TICKWISE_EACH(t, Tokens)
      TICKWISE_EACH(p, Panels) totals[p][t] = Dot::finish(totals[p][t], zero_point_offset<T>(input[t], 0));
  } else {
    TICKWISE_EACH(p, Panels)
      TICKWISE_EACH(t, Tokens) totals[p][t] = V::splat(0);
    for (int run = 0; run < T::kRuns; ++run) {
      prefetcher.template touch<sizeof(typename T::Run)>();
      TICKWISE_EACH(member, T::kRunGroups) {
        typename V::Ints dots[Panels][Tokens];
        dot_group<V, T>(tile, run, member, row, input, dots);
        TICKWISE_EACH(p, Panels) {
          const auto scale = load_scale<V>(tile, run, member, row + p * V::kLanes);
          TICKWISE_EACH(t, Tokens) {
            if constexpr (T::kHasMinimum && Dot::kSumsInHalves) {
              totals[p][t] = V::dot_pairs(totals[p][t], dots[p][t], V::pair_up(scale, scale));
            } else {
              const auto dot = Dot::finish(dots[p][t], zero_point_offset<T>(input[t], run * T::kRunGroups + member));
              totals[p][t] = V::add(totals[p][t], V::multiply(dot, scale));
            }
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
      for (int group = 0; group < 16; ++group)
        narrow_sums[t][group] = static_cast<std::int16_t>(-input[t].offsets[group] >> 5);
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

// A whole strip of tiles that share their factors, which are decoded once for each stretch.
template <class V, class T, int Panels, int Tokens, class Input>
[[gnu::always_inline]] inline void add_stretches(const std::byte* next, int blocks, int stretch, int row,
                                                 const Input* input, Prefetcher<V>& prefetcher,
                                                 typename V::Floats (&sums)[Panels][Tokens]) {
  using Factors = typename T::Factors;
  if constexpr (std::is_same_v<Factors, ExponentFactors>) stretch = 1;  // As a constant.
  const Factors* stored = nullptr;
  for (int block = 0, half = 0; block < blocks; half ^= 1) {
    if (half == 0) {
      stored = reinterpret_cast<const Factors*>(next);
      next += sizeof(Factors);
      prefetcher.template touch<sizeof(Factors)>();
    }
    RowFactors<V> factors[Panels];
    TICKWISE_EACH(p, Panels) factors[p] = load_factors<V>(*stored, half, row + p * V::kLanes);
    for (int left = stretch; left > 0 && block < blocks; --left, ++block, next += sizeof(T)) {
      add_quantized_tile<V>(*reinterpret_cast<const T*>(next), factors, row, input + block * kTileTokens, prefetcher,
                            sums);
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

template <class V, TensorType Type>
using InputOf = InputBlock<input_form(Type, V::kHasBf16Dot)>;

// With few tokens, more panels keep enough sums in flight to hide their latency.
template <class V>
constexpr int panels_for(int tokens) {
  return tokens <= 2 && 4 * V::kLanes <= kStripRows ? 4 : 2;
}

// One strip times `Tokens` tokens of one tile.
template <class V, TensorType Type, int Tokens>
[[gnu::noinline]] void multiply_strip(const std::byte* strip, int blocks, int stretch, const InputOf<V, Type>* input,
                                      Prefetcher<V>& shared_prefetcher, float (*products)[kStripRows]) {
  constexpr int kPanels = panels_for<V>(Tokens);
  Prefetcher<V> prefetcher = shared_prefetcher;
  for (int row = 0; row < kStripRows; row += kPanels * V::kLanes) {
    typename V::Floats sums[kPanels][Tokens];
    TICKWISE_EACH(p, kPanels)
      TICKWISE_EACH(t, Tokens) sums[p][t] = V::splat(0.0F);
    if constexpr (SharesFactors<Tile<Type>>) {
      add_stretches<V, Tile<Type>>(strip, blocks, stretch, row, input, prefetcher, sums);
    } else {
      const auto* tiles = reinterpret_cast<const Tile<Type>*>(strip);
      for (int block = 0; block < blocks; ++block) {
        if constexpr (is_quantized(Type)) {
          add_quantized_tile<V>(tiles[block], nullptr, row, input + block * kTileTokens, prefetcher, sums);
        } else {
          add_float_tile<V>(tiles[block], row, input + block * kTileTokens, prefetcher, sums);
        }
      }
    }
    TICKWISE_EACH(p, kPanels)
      TICKWISE_EACH(t, Tokens) V::store(products[t] + row + p * V::kLanes, sums[p][t]);
  }
  shared_prefetcher = prefetcher;
}

template <class V, TensorType Type>
void multiply(const ProductTask& task) {
  int passes = 0;
  for (int left = task.tokens; left > 0; left -= vector::tile_size<V>(left)) {
    passes += kStripRows / V::kLanes / panels_for<V>(vector::tile_size<V>(left));
  }
  const std::size_t strip_bytes = strip_bytes_of<Tile<Type>>(task.blocks, task.group_blocks);
  const std::byte* strip = task.weights;
  for (int row = 0; row < task.rows; row += kStripRows, strip += strip_bytes) {
    // With several passes, the next strip arrives evenly during all of them, so memory and arithmetic overlap.
    const std::size_t distance = passes == 1 ? kStreamingDistance : strip_bytes;
    Prefetcher<V> prefetcher{strip + distance, static_cast<std::size_t>((63 + passes) / passes)};
    for (int token = 0, count = 0; token < task.tokens; token += count) {
      const auto* input = reinterpret_cast<const InputOf<V, Type>*>(task.input) +
                          token / kTileTokens * kTileTokens * task.blocks + token % kTileTokens;
      alignas(64) float products[vector::kLargestTile<V>][kStripRows];
      count = vector::tile_size<V>(task.tokens - token);
      const auto kernel = count == 1   ? multiply_strip<V, Type, 1>
                          : count == 2 ? multiply_strip<V, Type, 2>
                          : count == 3 ? multiply_strip<V, Type, 3>
                          : count == 4 ? multiply_strip<V, Type, 4>
                                       : multiply_strip<V, Type, vector::kLargestTile<V>>;
      // The outputs' rows lie far apart, so the processor does not foresee them.
      for (int t = token; t < token + count; ++t)
        TICKWISE_EACH(line, kStripRows / 16)
          __builtin_prefetch(task.output + t * task.output_stride + row + 16 * line, 1);
      kernel(strip, task.blocks, task.group_blocks, input, prefetcher, products);
      finish_strip<V>(task, row, token, count, products);
    }
  }
}

}  // namespace tickwise::cpu
