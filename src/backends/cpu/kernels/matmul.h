#pragma once

#include "backends/cpu/kernels/finish.h"
#include "backends/cpu/kernels/kernels.h"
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

// One step's codes for the rows from `row` on, one to a byte.
template <class V, class T>
[[gnu::always_inline]] inline typename V::Ints load_codes(const typename T::Group& group, int step, int row) {
  if constexpr (T::kBits == 8) {
    return V::load_bytes(group.low[step] + 4 * row);
  } else {
    auto codes = V::shift_left(V::load_bytes(group.low[step / 2] + 4 * row), step % 2 * -4) & V::splat(0x0F0F0F0F);
    if constexpr (T::kHighBits > 0) {
      constexpr std::int32_t kMask = 0x10101010 * ((1 << T::kHighBits) - 1);
      codes |= V::shift_left(V::load_bytes(group.high.at[0] + 4 * row), 4 - step * T::kHighBits) & V::splat(kMask);
    }
    return codes;
  }
}

template <class T, class Input>
[[gnu::always_inline]] inline std::int32_t zero_point_offset(const Input& input, int group) {
  if constexpr (T::kHasMinimum) return 0;
  return input.offsets[T::kColumns == 256 ? group : T::kBits == 8 ? 2 : T::kBits - 4];
}

// The steps of dot_group, where one instruction takes two tokens and two steps.
template <class V, class T, int Panels, int Tokens, class Input>
[[gnu::always_inline]] inline void add_step_pairs(const T& tile, int group, int row, const Input* input,
                                                  typename V::Ints (&dots)[Panels][Tokens]) {
  using Dot = typename V::template PairDot<T::kBits>;
  TICKWISE_EACH(t, Tokens / 2)
    TICKWISE_EACH(p, Panels) Dot::begin(dots[p][2 * t], dots[p][2 * t + 1]);
  TICKWISE_EACH(pair, T::kGroupSteps / 2) {
    typename V::Ints codes[Panels][2];
    TICKWISE_EACH(p, Panels) {
      TICKWISE_EACH(i, 2) codes[p][i] = load_codes<V, T>(tile.groups[group], 2 * pair + i, row + p * V::kLanes);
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
[[gnu::always_inline]] inline void add_double_steps(const T& tile, int group, int row, const Input* input,
                                                    typename V::Ints (&dots)[Panels][Tokens]) {
  TICKWISE_EACH(pair, T::kGroupSteps / 2) {
    typename V::Ints codes[Panels][2];
    TICKWISE_EACH(p, Panels)
      TICKWISE_EACH(i, 2) codes[p][i] = load_codes<V, T>(tile.groups[group], 2 * pair + i, row + p * V::kLanes);
    TICKWISE_EACH(t, Tokens) {
      const std::int8_t* first = input[t].codes + 4 * (group * T::kGroupSteps + 2 * pair);
      const typename V::Ints bytes[] = {vector::splat_word<V>(first), vector::splat_word<V>(first + 4)};
      TICKWISE_EACH(p, Panels) dots[p][t] = V::template Dot<T::kBits>::double_step(dots[p][t], codes[p], bytes);
    }
  }
}

// The exact integer dot products of one group, before Dot::finish.
template <class V, class T, int Panels, int Tokens, class Input>
[[gnu::always_inline]] inline void dot_group(const T& tile, int group, int row, const Input* input,
                                             typename V::Ints (&dots)[Panels][Tokens]) {
  using Dot = typename V::template Dot<T::kBits>;
  TICKWISE_EACH(t, Tokens)
    TICKWISE_EACH(p, Panels) dots[p][t] = Dot::start(zero_point_offset<T>(input[t], group));
  if constexpr (V::kHasPairDot && Tokens % 2 == 0) return add_step_pairs<V>(tile, group, row, input, dots);
  if constexpr (Dot::kHasDoubleStep) return add_double_steps<V>(tile, group, row, input, dots);
  TICKWISE_EACH(step, T::kGroupSteps) {
    typename V::Ints codes[Panels];
    TICKWISE_EACH(p, Panels) codes[p] = load_codes<V, T>(tile.groups[group], step, row + p * V::kLanes);
    TICKWISE_EACH(t, Tokens) {
      const auto bytes = vector::splat_word<V>(input[t].codes + 4 * (group * T::kGroupSteps + step));
      TICKWISE_EACH(p, Panels) dots[p][t] = Dot::step(dots[p][t], codes[p], bytes);
    }
  }
}

// Sums stay in integers to the end of the block, and then take one float step.
template <class V, class T, int Panels, int Tokens, class Input>
[[gnu::always_inline]] inline void add_quantized_tile(const T& tile, int row, const Input* input,
                                                      Prefetcher<V>& prefetcher,
                                                      typename V::Floats (&sums)[Panels][Tokens]) {
  using Dot = typename V::template Dot<T::kBits>;
  typename V::Ints totals[Panels][Tokens];
  constexpr std::size_t kGroupBytes = sizeof(typename T::Group);
  if constexpr (T::kGroups == 1) {
    prefetcher.template touch<sizeof(T)>();
    dot_group<V, T>(tile, 0, row, input, totals);
    TICKWISE_EACH(t, Tokens)
      TICKWISE_EACH(p, Panels) totals[p][t] = Dot::finish(totals[p][t], zero_point_offset<T>(input[t], 0));
  } else {
    TICKWISE_EACH(p, Panels)
      TICKWISE_EACH(t, Tokens) totals[p][t] = V::splat(0);
    for (int group = 0; group < T::kGroups; ++group) {
      prefetcher.template touch<kGroupBytes>();
      typename V::Ints dots[Panels][Tokens];
      dot_group<V, T>(tile, group, row, input, dots);
      TICKWISE_EACH(p, Panels) {
        const auto scale = V::widen_bytes(tile.scales.at[group] + row + p * V::kLanes);
        TICKWISE_EACH(t, Tokens) {
          if constexpr (T::kHasMinimum && Dot::kSumsInHalves) {
            totals[p][t] = V::dot_pairs(totals[p][t], dots[p][t], V::pair_up(scale, scale));
          } else {
            const auto dot = Dot::finish(dots[p][t], zero_point_offset<T>(input[t], group));
            totals[p][t] = V::add(totals[p][t], V::multiply(dot, scale));
          }
        }
      }
    }
    prefetcher.template touch<sizeof(T) - T::kGroups * kGroupBytes>();
  }
  TICKWISE_EACH(p, Panels) {
    const int first = row + p * V::kLanes;
    const auto d = V::load_f16(tile.d + first);
    TICKWISE_EACH(t, Tokens) {
      auto value = V::to_floats(totals[p][t]) * d;
      if constexpr (T::kHasMinimum) {
        auto minimums = V::splat(0);
        TICKWISE_EACH(pair, T::kGroups / 2) {
          minimums = V::dot_pairs(minimums, V::widen_byte_pairs(tile.minimums.at[pair][first]),
                                  vector::splat_word<V>(input[t].sums + 2 * pair));
        }
        value = V::fma(V::to_floats(minimums), -V::load_f16(tile.dmin.at + first), value);
      }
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

template <class V, TensorType Type>
using InputOf = InputBlock<input_form(Type, V::kHasBf16Dot)>;

// With few tokens, more panels keep enough sums in flight to hide their latency.
template <class V>
constexpr int panels_for(int tokens) {
  return tokens <= 2 && 4 * V::kLanes <= kStripRows ? 4 : 2;
}

// One strip times `Tokens` tokens of one tile.
template <class V, TensorType Type, int Tokens>
[[gnu::noinline]] void multiply_strip(const Tile<Type>* tiles, int blocks, const InputOf<V, Type>* input,
                                      Prefetcher<V>& shared_prefetcher, float (*products)[kStripRows]) {
  constexpr int kPanels = panels_for<V>(Tokens);
  Prefetcher<V> prefetcher = shared_prefetcher;
  for (int row = 0; row < kStripRows; row += kPanels * V::kLanes) {
    typename V::Floats sums[kPanels][Tokens];
    TICKWISE_EACH(p, kPanels)
      TICKWISE_EACH(t, Tokens) sums[p][t] = V::splat(0.0F);
    for (int block = 0; block < blocks; ++block) {
      if constexpr (is_quantized(Type)) {
        add_quantized_tile<V>(tiles[block], row, input + block * kTileTokens, prefetcher, sums);
      } else {
        add_float_tile<V>(tiles[block], row, input + block * kTileTokens, prefetcher, sums);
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
  const auto* tiles = reinterpret_cast<const Tile<Type>*>(task.weights);
  for (int row = 0; row < task.rows; row += kStripRows, tiles += task.blocks) {
    // With several passes, the next strip arrives evenly during all of them, so memory and arithmetic overlap.
    const std::size_t distance = passes == 1 ? kStreamingDistance : task.blocks * sizeof(Tile<Type>);
    Prefetcher<V> prefetcher{reinterpret_cast<const std::byte*>(tiles) + distance,
                             static_cast<std::size_t>((63 + passes) / passes)};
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
      kernel(tiles, task.blocks, input, prefetcher, products);
      finish_strip<V>(task, row, token, count, products);
    }
  }
}

}  // namespace tickwise::cpu
