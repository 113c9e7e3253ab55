#include <cmath>
#include <cstring>

#include "base/float16.h"
#include "formats/blocks.h"
#include "formats/quantize.h"

namespace tickwise {
namespace {

template <float (*Widen)(std::uint16_t)>
void widen_row(const std::byte* row, std::span<float> values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, row + i * sizeof bits, sizeof bits);
    values[i] = Widen(bits);
  }
}

void decode(const BlockQ8_0& block, float* __restrict values) {
  const float d = from_f16(block.d);
  for (int j = 0; j < 32; ++j) values[j] = d * block.codes[j];
}

// value = scale(group) * level(code)
template <int Values, int GroupValues, class Block, class Scale, class Level>
void decode_groups(const Block& block, float* __restrict values, const Scale& scale, const Level& level) {
  std::uint8_t codes[Values];
  unpack_codes(block, codes);
  for (int group = 0; group < Values / GroupValues; ++group) {
    const float factor = scale(group);
    for (int j = group * GroupValues; j < (group + 1) * GroupValues; ++j) values[j] = factor * level(codes[j]);
  }
}

auto centred_on(int zero) {
  return [zero](int code) { return code - zero; };
}

auto looked_up_in(const std::int8_t (&levels)[16]) {
  return [&levels](int code) { return levels[code]; };
}

template <class Block, class Level>
void decode_one_group(const Block& block, float scale, const Level& level, float* values) {
  decode_groups<32, 32>(
      block, values, [scale](int /*group*/) { return scale; }, level);
}

template <int GroupValues, class Block, class Level>
void decode_signed_groups(const Block& block, const Level& level, float* values) {
  const float d = from_f16(block.d);
  decode_groups<256, GroupValues>(
      block, values, [&](int group) { return d * group_scale(block, group); }, level);
}

void decode(const BlockQ4_0& block, float* values) {
  decode_one_group(block, from_f16(block.d), centred_on(8), values);
}

void decode(const BlockQ5_0& block, float* values) {
  decode_one_group(block, from_f16(block.d), centred_on(16), values);
}

template <OneOf<BlockQ4_1, BlockQ5_1> Block>
void decode(const Block& block, float* values) {
  decode_one_group(block, from_f16(block.d), centred_on(0), values);
  const float m = from_f16(block.m);
  for (int j = 0; j < 32; ++j) values[j] += m;
}

void decode(const BlockIQ4_NL& block, float* values) {
  decode_one_group(block, from_f16(block.d), looked_up_in(kIq4Levels), values);
}

void decode(const BlockMXFP4& block, float* values) {
  decode_one_group(block, std::ldexp(1.0F, block.exponent - 128), looked_up_in(kFp4Levels), values);
}

void decode(const BlockINT4& block, float* values) {
  decode_one_group(block, block.scale, centred_on(block.zero), values);
}

template <OneOf<BlockQ2_K, BlockQ4_K, BlockQ5_K> Block>
void decode(const Block& block, float* values) {
  constexpr int kGroupValues = std::same_as<Block, BlockQ2_K> ? 16 : 32;
  const float d = from_f16(block.d);
  const auto scale = [&](int group) { return d * scale_and_minimum(block, group).scale; };
  decode_groups<256, kGroupValues>(block, values, scale, centred_on(0));
  for (int group = 0; group < 256 / kGroupValues; ++group) {
    const float minimum = from_f16(block.dmin) * scale_and_minimum(block, group).minimum;
    for (int j = 0; j < kGroupValues; ++j) values[group * kGroupValues + j] -= minimum;
  }
}

void decode(const BlockQ3_K& block, float* values) {
  decode_signed_groups<16>(block, centred_on(4), values);
}

void decode(const BlockQ6_K& block, float* values) {
  decode_signed_groups<16>(block, centred_on(32), values);
}

void decode(const BlockIQ4_XS& block, float* values) {
  decode_signed_groups<32>(block, looked_up_in(kIq4Levels), values);
}

template <TensorType Type>
void decode_row(const std::byte* row, std::span<float> values) {
  if constexpr (Type == TensorType::F32) {
    std::memcpy(values.data(), row, values.size_bytes());
  } else if constexpr (!is_quantized(Type)) {
    widen_row<(Type == TensorType::F16 ? from_f16 : from_bf16)>(row, values);
  } else {
    const auto* block = reinterpret_cast<const typename Stored<Type>::Block*>(row);
    static_assert(sizeof *block == type_info(Type).block_bytes);
    for (std::size_t i = 0; i < values.size(); i += type_info(Type).block_values) decode(*block++, &values[i]);
  }
}

}  // namespace

void dequantize_row(TensorType type, const std::byte* row, std::span<float> values) {
  if (!values.empty()) with_type(type, [&](auto constant) { decode_row<decltype(constant)::value>(row, values); });
}

}  // namespace tickwise
