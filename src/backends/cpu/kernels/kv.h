#pragma once

#include "backends/cpu/kernels/rows.h"

// The two cache types: how a token's key and value enter a page, and how attention reads them back as floats.
// The layout is described at KvHead.
namespace tickwise::cpu {

template <class V>
[[gnu::always_inline]] inline std::byte* keys_of(const KvHead& head, PageId page) {
  return head.pool + page * head.page_stride;
}

template <class V>
struct KvF16 {
  static constexpr int kValueBytes = 2;
  static constexpr float kLargest = 65504;

  static void write(const KvHead& head, PageId page, int slot, const float* key, const float* value) {
    auto* keys = reinterpret_cast<std::uint16_t*>(keys_of<V>(head, page));
    auto* values = reinterpret_cast<std::uint16_t*>(keys_of<V>(head, page) + head.half_bytes);
    for (int i = 0; i < head.head_size; i += V::kLanes) {
      std::uint16_t halves[V::kLanes];
      V::store_f16(halves, V::load(key + i));
      TICKWISE_EACH(lane, V::kLanes) keys[(i + lane) * kPageTokens + slot] = halves[lane];
      V::store_f16(values + slot * head.head_size + i, V::load(value + i));
    }
  }

  // One dimension of the keys from `slot` on.
  static typename V::Floats key(const std::byte* keys, int /*head_size*/, std::ptrdiff_t dimension, int slot) {
    return V::load_f16(keys + 2 * (dimension * kPageTokens + slot));
  }

  // One slot's value from `dimension` on.
  static typename V::Floats value(const std::byte* values, int head_size, std::ptrdiff_t slot, int dimension) {
    return V::load_f16(values + 2 * (slot * head_size + dimension));
  }
};

template <class V>
struct KvQ8 {
  static constexpr int kValueBytes = 1;
  static constexpr float kLargest = 127 * 65504.0F;

  static void write(const KvHead& head, PageId page, int slot, const float* key, const float* value) {
    std::byte* keys = keys_of<V>(head, page);
    std::byte* values = keys + head.half_bytes;
    for (int first = 0; first < head.head_size; first += kKvGroup) {
      const int count = head.head_size - first < kKvGroup ? head.head_size - first : kKvGroup;
      const std::size_t scale = scale_offset(head.head_size, first, slot);
      std::int8_t codes[kKvGroup];
      quantize(key + first, count, codes, keys + scale);
      for (int i = 0; i < count; ++i) keys[(first + i) * kPageTokens + slot] = static_cast<std::byte>(codes[i]);
      quantize(value + first, count, reinterpret_cast<std::int8_t*>(values) + slot * head.head_size + first,
               values + scale);
    }
  }

  static typename V::Floats key(const std::byte* keys, int head_size, std::ptrdiff_t dimension, int slot) {
    return V::to_floats(V::widen_bytes(keys + dimension * kPageTokens + slot)) *
           V::load_f16(keys + scale_offset(head_size, dimension, slot));
  }

  static typename V::Floats value(const std::byte* values, int head_size, std::ptrdiff_t slot, int dimension) {
    return V::to_floats(V::widen_bytes(values + slot * head_size + dimension)) *
           V::splat_f16(values + scale_offset(head_size, dimension, slot));
  }

 private:
  static std::size_t scale_offset(int head_size, std::size_t dimension, std::size_t slot) {
    return head_size * kPageTokens + 2 * (dimension / kKvGroup * kPageTokens + slot);
  }

  static void quantize(const float* values, int count, std::int8_t* codes, std::byte* scale) {
    const float largest = largest_magnitude<V>(values, count);
    for (int i = 0; i < count; i += 16) quantize_sixteen<V>(values + i, largest > 0 ? 127 / largest : 0, codes + i);
    std::uint16_t halves[V::kLanes];
    V::store_f16(halves, V::splat(largest / 127));
    __builtin_memcpy(scale, halves, sizeof halves[0]);
  }
};

}  // namespace tickwise::cpu
