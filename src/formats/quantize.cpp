#include "formats/quantize.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/float16.h"
#include "formats/blocks.h"
#include "formats/q4_k_search.h"

namespace tickwise {
namespace {

template <std::uint16_t (*Narrow)(float)>
void narrow_row(std::span<const float> values, std::byte* row) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint16_t bits = Narrow(values[i]);
    std::memcpy(row + i * sizeof bits, &bits, sizeof bits);
  }
}

// Rounds down into 0 to `highest`. NaN gives 0, where a plain cast would be undefined.
int floor_code(float value, float highest) {
  return static_cast<int>(std::min(std::max(0.0F, value), highest));
}

// Of 32 values, the first with the largest magnitude.
float extreme(const float* values) {
  float largest = 0;
  for (int j = 0; j < 32; ++j) largest = std::max(largest, std::abs(values[j]));
  const float* found = std::find_if(values, values + 32, [&](float value) { return std::abs(value) == largest; });
  return found == values + 32 ? 0 : *found;
}

BlockQ8_0 encode_q8_0(const float* values) {
  const float d = std::abs(extreme(values)) / 127;
  const float inverse = d == 0 ? 0 : 1 / d;
  BlockQ8_0 block{.d = to_f16(d)};
  for (int j = 0; j < 32; ++j) {
    const float magnitude = floor_code(std::abs(values[j] * inverse) + 0.5F, 127);
    block.codes[j] = static_cast<std::int8_t>(std::copysign(magnitude, values[j]));
  }
  return block;
}

// There is one more code below `Zero` than above it, so the scale takes the sign that puts the extreme value there.
template <class Block, int Zero>
Block encode_centred(const float* values) {
  const float d = extreme(values) / -Zero;
  const float inverse = d == 0 ? 0 : 1 / d;
  Block block{.d = to_f16(d)};
  for (int j = 0; j < 32; ++j) {
    const int code = floor_code(values[j] * inverse + (Zero + 0.5F), 2 * Zero - 1);
    block.low[j % 16] |= (code & 15) << 4 * (j / 16);
    if constexpr (Zero == 16) block.high[j / 8] |= (code >> 4) << j % 8;
  }
  return block;
}

template <class Block>
void encode_row(TensorType type, std::span<const float> values, std::byte* row, Block (*encode)(const float*)) {
  auto* block = reinterpret_cast<Block*>(row);
  for (std::size_t i = 0; i < values.size(); i += type_info(type).block_values) *block++ = encode(&values[i]);
}

}  // namespace

void quantize_row(TensorType type, std::span<const float> values, std::byte* row) {
  if (values.empty()) return;
  switch (type) {
    case TensorType::F32:
      std::memcpy(row, values.data(), values.size_bytes());
      return;
    case TensorType::F16:
      return narrow_row<to_f16>(values, row);
    case TensorType::BF16:
      return narrow_row<to_bf16>(values, row);
    case TensorType::Q8_0:
      return encode_row(type, values, row, encode_q8_0);
    case TensorType::Q4_0:
      return encode_row(type, values, row, encode_centred<BlockQ4_0, 8>);
    case TensorType::Q5_0:
      return encode_row(type, values, row, encode_centred<BlockQ5_0, 16>);
    case TensorType::Q4_K:
      return encode_row(type, values, row, search_q4_k);
    default:
      fail(Status::Unimplemented, "{} can be read but not written", type_info(type).name);
  }
}

}  // namespace tickwise
