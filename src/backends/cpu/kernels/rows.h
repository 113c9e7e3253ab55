#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "compute/vector/math.h"

// Kernels over one token's row: norms, sums, rotation, and the encoding of a product's input.
namespace tickwise::cpu {

template <class V>
[[gnu::always_inline]] inline float mean_of(const float* values, int count) {
  auto sums = V::splat(0.0F);
  int i = 0;
  for (; i + V::kLanes <= count; i += V::kLanes) sums += V::load(values + i);
  float sum = V::sum_lanes(sums);
  for (; i < count; ++i) sum += values[i];
  return sum / static_cast<float>(count);
}

template <class V>
void normalize(const NormTask& task, const float* input, float* output) {
  // A copy, or each store would make the compiler load the fields again.
  const NormTask norm = task;
  const int whole = norm.count / V::kLanes * V::kLanes;
  const float mean = norm.subtract_mean ? mean_of<V>(input, norm.count) : 0;
  auto squares = V::splat(0.0F);
  for (int i = 0; i < whole; i += V::kLanes) {
    const auto centred = V::load(input + i) - mean;
    squares = V::fma(centred, centred, squares);
  }
  float sum = V::sum_lanes(squares);
  for (int i = whole; i < norm.count; ++i) sum += (input[i] - mean) * (input[i] - mean);
  const float factor = 1 / __builtin_sqrtf(sum / static_cast<float>(norm.count) + norm.epsilon);
  const auto result = [&](int i, auto load) {
    auto value = (load(input + i) - mean) * factor;
    if (norm.weight != nullptr) value *= load(norm.weight + i);
    if (norm.bias != nullptr) value += load(norm.bias + i);
    if (norm.accumulate) value += load(output + i);
    return value * norm.scale;
  };
  for (int i = 0; i < whole; i += V::kLanes) V::store(output + i, result(i, [](auto* at) { return V::load(at); }));
  for (int i = whole; i < norm.count; ++i) output[i] = result(i, [](auto* at) { return *at; });
}

template <class V>
void sum_rows(const WeightedRow* rows, int terms, int count, bool accumulate, float* output) {
  const auto result = [&](int i, auto load) {
    auto sum = load(rows[0].values + i) * rows[0].weight;
    for (int term = 1; term < terms; ++term) sum += load(rows[term].values + i) * rows[term].weight;
    return accumulate ? sum + load(output + i) : sum;
  };
  int i = 0;
  for (; i + V::kLanes <= count; i += V::kLanes) V::store(output + i, result(i, [](auto* at) { return V::load(at); }));
  for (; i < count; ++i) output[i] = result(i, [](auto* at) { return *at; });
}

using Eight [[gnu::vector_size(32), gnu::aligned(4), gnu::may_alias]] = float;

// `pairs` is nearly always a multiple of 8, so this takes 8 at a time whatever the lanes.
template <class V, bool Adjacent>
void rotate(float* head, const float* cosines, const float* sines, int pairs) {
  int i = 0;
  for (; i + 8 <= pairs; i += 8) {
    // Not auto, which would drop the attributes and so assume an aligned address.
    Eight* first = reinterpret_cast<Eight*>(head + (Adjacent ? 2 * i : i));
    Eight* second = reinterpret_cast<Eight*>(head + (Adjacent ? 2 * i + 8 : i + pairs));
    const Eight x = Adjacent ? __builtin_shufflevector(*first, *second, 0, 2, 4, 6, 8, 10, 12, 14) : *first;
    const Eight y = Adjacent ? __builtin_shufflevector(*first, *second, 1, 3, 5, 7, 9, 11, 13, 15) : *second;
    const Eight cosine = *reinterpret_cast<const Eight*>(cosines + i);
    const Eight sine = *reinterpret_cast<const Eight*>(sines + i);
    const Eight new_x = x * cosine - y * sine;
    const Eight new_y = y * cosine + x * sine;
    *first = Adjacent ? __builtin_shufflevector(new_x, new_y, 0, 8, 1, 9, 2, 10, 3, 11) : new_x;
    *second = Adjacent ? __builtin_shufflevector(new_x, new_y, 4, 12, 5, 13, 6, 14, 7, 15) : new_y;
  }
  for (; i < pairs; ++i) {
    float& x = head[Adjacent ? 2 * i : i];
    float& y = head[Adjacent ? 2 * i + 1 : i + pairs];
    const float new_x = x * cosines[i] - y * sines[i];
    y = y * cosines[i] + x * sines[i];
    x = new_x;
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
    // In a pass of its own, because loading codes that were just stored in pieces would stall.
    if constexpr (Form == InputForm::Int8x256 && V::kSumsInHalves) {
      for (int group = 0; group < 16; ++group) block.offsets[group] = V::offset_in_halves(block.codes + 16 * group);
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
