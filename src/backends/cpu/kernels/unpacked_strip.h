#pragma once

#include "backends/cpu/kernels/finish.h"
#include "backends/cpu/kernels/tile_products.h"

// A strip times many tokens, which share the work of unpacking its levels. An output still adds its blocks in order, so
// it has the bits that a small batch gives it.
namespace tickwise::cpu {

// Without a dot product instruction, unpacking competes with the sums for the same units. Plain 4-bit tiles gain
// nothing.
template <class V, class T>
concept PaysToUnpack =
    V::kSumsInHalves && T::kHasFactors && !T::kScalesInMinimums && T::kBits < 8 && (T::kGroups > 1 || T::kBits > 4);

// Fewer tokens do not repay the copy. With more, their sums would crowd the tiles out of the first-level cache.
inline constexpr int kLeastUnpackedTokens = 16;
inline constexpr int kMostUnpackedTokens = 64;
inline constexpr int kUnpackedColumns = 256;

// With a whole byte for each level.
template <class T>
struct alignas(64) UnpackedTile : QuantizedTile<8, T::kColumns, T::kColumns / T::kGroups, T::kHasMinimum> {
  static constexpr int kLevelBits = T::kLevelBits;
  static constexpr int kZeroPoint = T::kZeroPoint;
};

template <class V, class T>
[[gnu::always_inline]] inline void unpack(const T& tile, UnpackedTile<T>& unpacked) {
  for (int run = 0; run < T::kRuns; ++run) {
    TICKWISE_EACH(step, T::kRunSteps) {
      std::uint8_t* levels = unpacked.runs[run * T::kRunGroups + step / T::kGroupSteps].low[step % T::kGroupSteps];
      TICKWISE_EACH(panel, kStripRows / V::kLanes)
        V::store_bytes(levels + 4 * panel * V::kLanes, load_codes<V, T>(tile.runs[run], step, panel * V::kLanes));
    }
  }
  if constexpr (T::kGroups > 1) unpacked.scales = tile.scales;
  if constexpr (T::kGroups > 1 && T::kHasMinimum) unpacked.minimums = tile.minimums;
  unpacked.factors = tile.factors;
}

// Adds `count` tiles to the products of one register tile's tokens.
template <class V, class T, class Input>
[[gnu::noinline]] void add_unpacked_tiles(const UnpackedTile<T>* tiles, int count, const Input* input,
                                          float (*products)[kStripRows]) {
  constexpr int kPanels = 2;
  constexpr int kTokens = vector::kLargestTile<V>;
  if constexpr (T::kColumns == kUnpackedColumns) count = 1;  // As a constant.
  Prefetcher<V> idle{};
  for (int row = 0; row < kStripRows; row += kPanels * V::kLanes) {
    typename V::Floats sums[kPanels][kTokens];
    TICKWISE_EACH(p, kPanels)
      TICKWISE_EACH(t, kTokens) sums[p][t] = V::load(products[t] + row + p * V::kLanes);
    for (int i = 0; i < count; ++i) add_quantized_tile<V>(tiles[i], nullptr, row, input + i * kTileTokens, idle, sums);
    TICKWISE_EACH(p, kPanels)
      TICKWISE_EACH(t, kTokens) V::store(products[t] + row + p * V::kLanes, sums[p][t]);
  }
}

// Finishes the strip at `row` for as many tokens from `first_token` on as it can, and returns how many.
template <class V, class Input, class T>
[[gnu::noinline]] int multiply_unpacked(const ProductTask& task, const T* strip, int row, int first_token,
                                        Prefetcher<V>& prefetcher) {
  constexpr int kTokens = vector::kLargestTile<V>;
  constexpr int kTiles = kUnpackedColumns / T::kColumns;
  const int left = task.tokens - first_token;
  const int tokens = left < kMostUnpackedTokens ? left / kTokens * kTokens : kMostUnpackedTokens;
  alignas(64) float products[kMostUnpackedTokens][kStripRows];
  __builtin_memset(products, 0, tokens * sizeof products[0]);
  UnpackedTile<T> tiles[kTiles];
  for (int block = 0; block < task.blocks; block += kTiles) {
    const int count = task.blocks - block < kTiles ? task.blocks - block : kTiles;
    for (int i = 0; i < count; ++i) unpack<V>(strip[block + i], tiles[i]);
    for (int t = 0; t < tokens; t += kTokens) {
      // As much as the two passes of a packed register tile would.
      prefetcher.template touch<2 * kTiles * sizeof(T)>();
      if (block + count == task.blocks) prefetch_outputs<V>(task, row, first_token + t, kTokens);
      add_unpacked_tiles<V, T>(tiles, count, input_of<Input>(task, first_token + t) + block * kTileTokens,
                               products + t);
    }
  }
  finish_strip<V>(task, row, first_token, tokens, products);
  return tokens;
}

}  // namespace tickwise::cpu
