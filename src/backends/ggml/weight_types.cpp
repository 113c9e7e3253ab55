#include "backends/ggml/weight_types.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/float16.h"
#include "formats/blocks.h"
#include "formats/quantize.h"

namespace tickwise::ggml {
namespace {

BlockQ5_0 widened(const BlockINT4& block) {
  std::uint8_t codes[32];
  unpack_codes(block, codes);
  BlockQ5_0 wide{.d = to_f16(block.scale)};
  for (int j = 0; j < 32; ++j) {
    const int code = codes[j] - block.zero + 16;
    wide.low[j % 16] |= (code & 15) << (j / 16 * 4);
    wide.high[j / 8] |= (code >> 4 & 1) << (j % 8);
  }
  return wide;
}

void widen_blocks(const Matrix& matrix, std::span<const std::byte> narrow, std::byte* wide) {
  for (std::size_t index = 0; index < narrow.size() / sizeof(BlockINT4); ++index) {
    BlockINT4 block;
    std::memcpy(&block, &narrow[index * sizeof block], sizeof block);
    const BlockQ5_0 converted = widened(block);
    const float scale = block.scale;
    if (std::isfinite(scale) && std::isinf(from_f16(converted.d))) {
      refuse("tensor {} has the scale {}, which is too large for a GPU's F16", quote(matrix.name()), scale);
    }
    std::memcpy(wide + index * sizeof converted, &converted, sizeof converted);
  }
}

}  // namespace

TensorType device_type(std::span<const Matrix* const> matrices, bool input_order) {
  const TensorType first = matrices.front()->type;
  const bool is_alike = std::ranges::all_of(matrices, [&](const Matrix* matrix) {
    return matrix->type == first && !(input_order && matrix->column_order() && is_quantized(first));
  });
  if (is_alike) return first == TensorType::INT4 ? TensorType::Q5_0 : first;
  const bool is_wide = std::ranges::any_of(matrices, [](const Matrix* matrix) {
    return matrix->type == TensorType::F32 || matrix->type == TensorType::BF16;
  });
  return is_wide ? TensorType::F32 : TensorType::F16;
}

ggml_type ggml_type_of(TensorType type) {
  // clang-format off
  switch (type) {
    case TensorType::F32: return GGML_TYPE_F32;
    case TensorType::F16: return GGML_TYPE_F16;
    case TensorType::BF16: return GGML_TYPE_BF16;
    case TensorType::Q8_0: return GGML_TYPE_Q8_0;
    case TensorType::Q4_0: return GGML_TYPE_Q4_0;
    case TensorType::Q5_0: return GGML_TYPE_Q5_0;
    case TensorType::Q4_K: return GGML_TYPE_Q4_K;
    case TensorType::Q5_K: return GGML_TYPE_Q5_K;
    case TensorType::Q6_K: return GGML_TYPE_Q6_K;
    case TensorType::Q4_1: return GGML_TYPE_Q4_1;
    case TensorType::Q5_1: return GGML_TYPE_Q5_1;
    case TensorType::Q2_K: return GGML_TYPE_Q2_K;
    case TensorType::Q3_K: return GGML_TYPE_Q3_K;
    case TensorType::IQ4_NL: return GGML_TYPE_IQ4_NL;
    case TensorType::IQ4_XS: return GGML_TYPE_IQ4_XS;
    case TensorType::MXFP4: return GGML_TYPE_MXFP4;
    case TensorType::INT4: break;
  }
  // clang-format on
  fail(Status::Unknown, "ggml has no type {}", type_info(type).name);
}

std::vector<std::byte> read_rows_as(const Matrix& matrix, TensorType type, bool input_order, int first, int count) {
  const std::size_t own_stride = row_bytes(matrix.type, matrix.columns());
  std::vector<std::byte> own(count * own_stride);
  matrix.read_rows(first, count, own.data());
  if (type == matrix.type && !(input_order && matrix.column_order())) return own;

  const std::size_t stride = row_bytes(type, matrix.columns());
  std::vector<std::byte> converted(count * stride);
  if (is_quantized(type)) {
    widen_blocks(matrix, own, converted.data());
    return converted;
  }
  std::vector<float> values(matrix.columns());
  for (int row = 0; row < count; ++row) {
    matrix.decode_row(&own[row * own_stride], values);
    quantize_row(type, values, &converted[row * stride]);
  }
  return converted;
}

}  // namespace tickwise::ggml
