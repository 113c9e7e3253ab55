#pragma once

#include "backends/cpu/kernels/kv.h"

// Attention multiplies 16-bit integers, two to a lane: twice the rate of floats, with sums that are exact in any order.
// Each query, key, value and span of weights has a factor of its own, which leaves it about as precise as F16.
// This file turns a span of the cache into such integers.
namespace tickwise::cpu {

// No sum leaves 32 bits, by the Cauchy-Schwarz inequality. The margins are for the cache's own rounding.
inline constexpr float kLargestInteger = 32000;
inline constexpr float kQueryKeyNorm = 42000;          // The most that an integer query's or key's L2 norm is.
inline constexpr float kWeightNorm = kLargestInteger;  // Of a row's weights in one span.
inline constexpr float kLargestValue = 5800;
static_assert(1.0 * kWeightNorm * kWeightNorm * kSpanTokens * kLargestValue * kLargestValue < 0.96 * 0x1p62);

// What brings `values` to at most `largest` each and `norm` together. NaN if any is NaN, or beyond `valid`.
template <class V>
[[gnu::always_inline]] inline float integer_factor(const float* values, int count, float largest, float norm,
                                                   float valid) {
  // Below this, F16's subnormals round by more than the margins allow.
  constexpr float kLeast = 1.0F / 256;
  auto squares = V::splat(0.0F);
  for (int i = 0; i < count; i += V::kLanes) squares = V::fma(V::load(values + i), V::load(values + i), squares);
  const float magnitude = largest_magnitude<V>(values, count);
  if (magnitude > valid) return __builtin_nanf("");
  const float by_magnitude = largest / (magnitude < kLeast ? kLeast : magnitude);
  const float by_norm = norm / __builtin_sqrtf(V::sum_lanes(squares));
  return by_magnitude < by_norm ? by_magnitude : by_norm;
}

template <class V, class Kv>
void write_to_cache(const KvHead& head, PageId page, int slot, const float* key, const float* value) {
  Kv::write(head, page, slot, key, value);
  const float factors[] = {
      integer_factor<V>(key, head.head_size, kLargestInteger, kQueryKeyNorm, Kv::kLargest),
      integer_factor<V>(value, head.head_size, kLargestValue, __builtin_inff(), Kv::kLargest),
  };
  // Cutting a factor to BF16 only makes it smaller.
  std::uint32_t bits[2];
  __builtin_memcpy(bits, factors, sizeof bits);
  const std::uint32_t word = (bits[0] & 0xFFFF0000) | bits[1] >> 16;
  __builtin_memcpy(keys_of<V>(head, page) + 2 * head.half_bytes + slot * sizeof word, &word, sizeof word);
}

// For each position of a span: an integer is a value times its factor, and a value an integer times its scale.
struct alignas(64) SpanScales {
  float key_factors[kSpanTokens];
  float value_factors[kSpanTokens];
  float key_scales[kSpanTokens];
  float value_scales[kSpanTokens];
};

// A span's pages, converted as they are read. Reading keys fetches the page's values, and reading values fetches the
// keys of the same page of the next span, or of the next task's first. Slots that were never written give arbitrary
// integers.
template <class V, class Kv>
class CachedSpan {
 public:
  struct Page {
    // Two dimensions of the keys from `slot` on.
    [[gnu::always_inline]] typename V::Ints keys(std::ptrdiff_t dimension, int slot) const {
      const auto factors = V::load(key_factors + slot);
      return V::pair_up(vector::scale_to_halves<V>(Kv::key(key_bytes, head_size, dimension, slot), factors),
                        vector::scale_to_halves<V>(Kv::key(key_bytes, head_size, dimension + 1, slot), factors));
    }

    // Two slots' values from `dimension` on.
    [[gnu::always_inline]] typename V::Ints values(std::ptrdiff_t slot, int dimension) const {
      typename V::Ints halves[2];
      TICKWISE_EACH(i, 2) {
        halves[i] = vector::scale_to_halves<V>(Kv::value(value_bytes, head_size, slot + i, dimension),
                                               V::splat(value_factors[slot + i]));
      }
      return V::pair_up(halves[0], halves[1]);
    }

    // For reading `Count` numbers of the keys, or of the values, after `done` others. Memory delivers half as much
    // again when it is asked in order, so these go by the count and not by where the reading is.
    template <int Count>
    [[gnu::always_inline]] void fetch_for_keys(std::ptrdiff_t done) const {
      fetch<Count>(value_bytes, done);
    }
    template <int Count>
    [[gnu::always_inline]] void fetch_for_values(std::ptrdiff_t done) const {
      fetch<Count>(upcoming, done);
    }

    template <int Count>
    [[gnu::always_inline]] static void fetch(const std::byte* bytes, std::ptrdiff_t done) {
      TICKWISE_EACH(line, (Count * Kv::kValueBytes + 63) / 64)
        __builtin_prefetch(bytes + done * Kv::kValueBytes + 64 * line);
    }

    const std::byte* key_bytes;
    const std::byte* value_bytes;
    const std::byte* upcoming;
    const float* key_factors;
    const float* value_factors;
    int head_size;
  };

  // `start` is the span's first position.
  CachedSpan(const AttentionTask& task, int start)
      : begin(task.begin > start ? (task.begin - start) / kPageTokens * kPageTokens : 0),
        end(task.end - start < kSpanTokens ? task.end - start : kSpanTokens),
        task_(task),
        start_(start) {
    for (int offset = begin; offset < end; offset += kPageTokens) {
      TICKWISE_EACH(line, static_cast<int>(kKvFactorBytes / 64))
        __builtin_prefetch(upcoming(offset) + 2 * task.head.half_bytes + 64 * line);
      const std::byte* words = keys_at(offset) + 2 * task.head.half_bytes;
      for (int slot = 0; slot < kPageTokens; slot += V::kLanes) {
        const auto both = V::load_bytes(words + slot * sizeof(std::uint32_t));
        const auto key = V::as_floats(both & V::splat(~0xFFFF));
        const auto value = V::as_floats(V::shift_left(both, 16));
        V::store(scales.key_factors + offset + slot, key);
        V::store(scales.value_factors + offset + slot, value);
        V::store(scales.key_scales + offset + slot, 1 / key);
        V::store(scales.value_scales + offset + slot, 1 / value);
      }
    }
  }

  [[gnu::always_inline]] Page page(int offset) const {
    return {keys_at(offset),
            keys_at(offset) + task_.head.half_bytes,
            upcoming(offset),
            scales.key_factors + offset,
            scales.value_factors + offset,
            task_.head.head_size};
  }

  SpanScales scales;
  // The offsets that the task reads, from the start of a page.
  int begin;
  int end;

 private:
  const std::byte* keys_at(int offset) const {
    return keys_of<V>(task_.head, task_.pages[(start_ + offset) / kPageTokens]);
  }
  const std::byte* upcoming(int offset) const {
    if (start_ + offset + kSpanTokens < task_.end) return keys_at(offset + kSpanTokens);
    const KvPages& next = task_.next;
    const int page = offset / kPageTokens;
    return page < next.count ? next.pool + next.pages[page] * task_.head.page_stride : keys_at(offset);
  }

  const AttentionTask& task_;
  int start_;
};

// The same integers, converted once for several tiles of rows.
template <class V>
class StagedSpan {
 public:
  struct Page {
    std::int16_t* keys_at(std::ptrdiff_t dimension, int slot) const {
      return halves + dimension * kPageTokens + 2 * slot;
    }
    std::int16_t* values_at(std::ptrdiff_t slot, int dimension) const {
      return halves + (kPageTokens + slot) * head_size + 2 * dimension;
    }
    typename V::Ints keys(std::ptrdiff_t dimension, int slot) const { return V::load_bytes(keys_at(dimension, slot)); }
    typename V::Ints values(std::ptrdiff_t slot, int dimension) const {
      return V::load_bytes(values_at(slot, dimension));
    }

    template <int Count>
    void fetch_for_keys(std::ptrdiff_t /*done*/) const {}
    template <int Count>
    void fetch_for_values(std::ptrdiff_t /*done*/) const {}

    std::int16_t* halves;
    int head_size;
  };

  template <class Kv>
  StagedSpan(const AttentionTask& task, const CachedSpan<V, Kv>& cached)
      : scales(cached.scales), halves_(task.scratch->span), head_size_(task.head.head_size) {
    const int head_size = head_size_;
    for (int offset = cached.begin; offset < cached.end; offset += kPageTokens) {
      const auto from = cached.page(offset);
      const Page to = page(offset);
      for (int dimension = 0; dimension < head_size; dimension += 2) {
        from.template fetch_for_keys<2 * kPageTokens>(dimension * kPageTokens);
        TICKWISE_EACH(v, kPageTokens / V::kLanes)
          V::store_bytes(to.keys_at(dimension, v * V::kLanes), from.keys(dimension, v * V::kLanes));
      }
      for (int slot = 0; slot < kPageTokens; slot += 2) {
        for (int dimension = 0; dimension < head_size; dimension += V::kLanes) {
          from.template fetch_for_values<2 * V::kLanes>(slot * head_size + 2 * dimension);
          V::store_bytes(to.values_at(slot, dimension), from.values(slot, dimension));
        }
      }
    }
  }

  Page page(int offset) const { return {halves_ + 2 * offset * head_size_, head_size_}; }

  const SpanScales& scales;

 private:
  std::int16_t* halves_;
  int head_size_;
};

}  // namespace tickwise::cpu
