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

template <class Block>
void decode_centred(const Block& block, int zero, float* __restrict values) {
  std::uint8_t codes[32];
  unpack_codes(block, codes);
  const float d = from_f16(block.d);
  for (int j = 0; j < 32; ++j) values[j] = d * (codes[j] - zero);
}

template <class Block>
void decode_with_minimum(const Block& block, float* __restrict values) {
  std::uint8_t codes[256];
  unpack_codes(block, codes);
  for (int group = 0; group < 8; ++group) {
    const ScaleAndMinimum stored = group_scale(block.scales, group);
    const float scale = from_f16(block.d) * stored.scale;
    const float minimum = from_f16(block.dmin) * stored.minimum;
    for (int j = 0; j < 32; ++j) values[32 * group + j] = scale * codes[32 * group + j] - minimum;
  }
}

void decode(const BlockQ4_0& block, float* values) {
  decode_centred(block, 8, values);
}

void decode(const BlockQ5_0& block, float* values) {
  decode_centred(block, 16, values);
}

void decode(const BlockQ4_K& block, float* values) {
  decode_with_minimum(block, values);
}

void decode(const BlockQ5_K& block, float* values) {
  decode_with_minimum(block, values);
}

void decode(const BlockQ6_K& block, float* __restrict values) {
  std::uint8_t codes[256];
  unpack_codes(block, codes);
  for (int group = 0; group < 16; ++group) {
    const float scale = from_f16(block.d) * block.scales[group];
    for (int j = 0; j < 16; ++j) values[16 * group + j] = scale * (codes[16 * group + j] - 32);
  }
}

template <class Block>
void decode_row(TensorType type, const std::byte* row, std::span<float> values) {
  const auto* block = reinterpret_cast<const Block*>(row);
  for (std::size_t i = 0; i < values.size(); i += type_info(type).block_values) decode(*block++, &values[i]);
}

}  // namespace

void dequantize_row(TensorType type, const std::byte* row, std::span<float> values) {
  if (values.empty()) return;
  switch (type) {
    case TensorType::F32:
      std::memcpy(values.data(), row, values.size_bytes());
      return;
    case TensorType::F16:
      return widen_row<from_f16>(row, values);
    case TensorType::BF16:
      return widen_row<from_bf16>(row, values);
    case TensorType::Q8_0:
      return decode_row<BlockQ8_0>(type, row, values);
    case TensorType::Q4_0:
      return decode_row<BlockQ4_0>(type, row, values);
    case TensorType::Q5_0:
      return decode_row<BlockQ5_0>(type, row, values);
    case TensorType::Q4_K:
      return decode_row<BlockQ4_K>(type, row, values);
    case TensorType::Q5_K:
      return decode_row<BlockQ5_K>(type, row, values);
    case TensorType::Q6_K:
      return decode_row<BlockQ6_K>(type, row, values);
  }
}

}  // namespace tickwise
