#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "compute/vector/math.h"

// Kernels over one token's row: norms, rotation, and the encoding of a product's input.
namespace tickwise::cpu {

// `input` and `output` may be the same.
template <class V>
void rms_norm(const float* input, const float* weight, int count, float epsilon, float* output) {
  const int whole = count / V::kLanes * V::kLanes;
  auto squares = V::splat(0.0F);
  for (int i = 0; i < whole; i += V::kLanes) squares = V::fma(V::load(input + i), V::load(input + i), squares);
  float sum = V::sum_lanes(squares);
  for (int i = whole; i < count; ++i) sum += input[i] * input[i];
  const float factor = 1 / __builtin_sqrtf(sum / static_cast<float>(count) + epsilon);
  for (int i = 0; i < whole; i += V::kLanes) V::store(output + i, V::load(input + i) * factor * V::load(weight + i));
  for (int i = whole; i < count; ++i) output[i] = input[i] * factor * weight[i];
}

using Eight [[gnu::vector_size(32), gnu::aligned(4), gnu::may_alias]] = float;

// `pairs` is a multiple of 8, so this takes 8 at a time whatever the lanes.
template <class V, bool Adjacent>
void rotate(float* head, const float* cosines, const float* sines, int pairs) {
  for (int i = 0; i < pairs; i += 8) {
    auto* first = reinterpret_cast<Eight*>(head + (Adjacent ? 2 * i : i));
    auto* second = reinterpret_cast<Eight*>(head + (Adjacent ? 2 * i + 8 : i + pairs));
    const Eight x = Adjacent ? __builtin_shufflevector(*first, *second, 0, 2, 4, 6, 8, 10, 12, 14) : *first;
    const Eight y = Adjacent ? __builtin_shufflevector(*first, *second, 1, 3, 5, 7, 9, 11, 13, 15) : *second;
    const Eight cosine = *reinterpret_cast<const Eight*>(cosines + i);
    const Eight sine = *reinterpret_cast<const Eight*>(sines + i);
    const Eight new_x = x * cosine - y * sine;
    const Eight new_y = y * cosine + x * sine;
    *first = Adjacent ? __builtin_shufflevector(new_x, new_y, 0, 8, 1, 9, 2, 10, 3, 11) : new_x;
    *second = Adjacent ? __builtin_shufflevector(new_x, new_y, 4, 12, 5, 13, 6, 14, 7, 15) : new_y;
  }
}

// `count` is a multiple of the lanes.
template <class V>
[[gnu::always_inline]] inline float largest_magnitude(const float* values, int count) {
  auto largest = V::splat(0.0F);
  for (int i = 0; i < count; i += V::kLanes) largest = V::max(largest, V::abs(V::load(values + i)));
  return V::max_lane(largest);
}

// Writes round(value * factor) for 16 values, and returns the sum of those.
template <class V>
[[gnu::always_inline]] inline std::int32_t quantize_sixteen(const float* values, float factor, std::int8_t* codes) {
  auto sum = V::splat(0);
  TICKWISE_EACH(part, 16 / V::kLanes) {
    // The bound matters only for NaN and infinity, whose block has a scale that spoils the result anyway.
    const auto rounded = V::round_to_ints(
        V::min(V::max(V::load(values + part * V::kLanes) * factor, V::splat(-127.0F)), V::splat(127.0F)));
    V::narrow_to_bytes(codes + part * V::kLanes, rounded);
    sum = V::add(sum, rounded);
  }
  return V::sum_lanes(sum);
}

template <class V, InputForm Form>
[[gnu::always_inline]] inline void encode_block(const float* values, InputBlock<Form>& block) {
  constexpr int kColumns = InputBlock<Form>::kColumns;
  if constexpr (Form == InputForm::F32) {
    __builtin_memcpy(block.values, values, sizeof block.values);
  } else if constexpr (Form == InputForm::BF16) {
    for (int i = 0; i < kColumns; i += V::kLanes) V::store_bf16(block.values + i, V::load(values + i));
  } else {
    const float largest = largest_magnitude<V>(values, kColumns);
    const float factor = largest > 0 ? 127 / largest : 0;
    block.scale = largest / 127;
    for (int group = 0; group < kColumns / 32; ++group) {
      const std::int32_t first = quantize_sixteen<V>(values + 32 * group, factor, block.codes + 32 * group);
      const std::int32_t second = quantize_sixteen<V>(values + 32 * group + 16, factor, block.codes + 32 * group + 16);
      if constexpr (Form == InputForm::Int8x32) {
        block.offsets[0] = -8 * (first + second);
        block.offsets[1] = -16 * (first + second);
        block.offsets[2] = -128 * (first + second);
      } else {
        block.sums[group] = static_cast<std::int16_t>(first + second);
        block.offsets[2 * group] = -32 * first;
        block.offsets[2 * group + 1] = -32 * second;
      }
    }
  }
}

template <class V, InputForm Form>
void encode(const float* values, int blocks, std::byte* first_block) {
  auto* encoded = reinterpret_cast<InputBlock<Form>*>(first_block);
  for (int block = 0; block < blocks; ++block) {
    encode_block<V>(values + block * InputBlock<Form>::kColumns, encoded[block * kTileTokens]);
  }
}

}  // namespace tickwise::cpu
