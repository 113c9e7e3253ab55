#pragma once

#include "backends/cpu/kernels/finish.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/unpacked_strip.h"

// Matrix products, strip by strip.
namespace tickwise::cpu {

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
    int token = 0;
    if constexpr (PaysToUnpack<V, Tile<Type>>) {
      const auto* tiles = reinterpret_cast<const Tile<Type>*>(strip);
      while (task.tokens - token >= kLeastUnpackedTokens)
        token += multiply_unpacked<V, InputOf<V, Type>>(task, tiles, row, token, prefetcher);
    }
    for (int count = 0; token < task.tokens; token += count) {
      const auto* input = input_of<InputOf<V, Type>>(task, token);
      alignas(64) float products[vector::kLargestTile<V>][kStripRows];
      count = vector::tile_size<V>(task.tokens - token);
      const auto kernel = count == 1   ? multiply_strip<V, Type, 1>
                          : count == 2 ? multiply_strip<V, Type, 2>
                          : count == 3 ? multiply_strip<V, Type, 3>
                          : count == 4 ? multiply_strip<V, Type, 4>
                                       : multiply_strip<V, Type, vector::kLargestTile<V>>;
      prefetch_outputs<V>(task, row, token, count);
      kernel(strip, task.blocks, task.group_blocks, input, prefetcher, products);
      finish_strip<V>(task, row, token, count, products);
    }
  }
}

}  // namespace tickwise::cpu
