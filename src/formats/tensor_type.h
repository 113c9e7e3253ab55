#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tickwise {

// Quantised types use GGUF's block layouts (formats/blocks.h).
// INT4 is in no file: it is what GPTQ and AWQ matrices read as.
// clang-format off
enum class TensorType {
  F32, F16, BF16, Q8_0, Q4_0, Q5_0, Q4_K, Q5_K, Q6_K, Q4_1, Q5_1, Q2_K, Q3_K, IQ4_NL, IQ4_XS, MXFP4, INT4
};
// clang-format on

struct TensorTypeInfo {
  TensorType type;
  std::string_view name;
  int block_values;
  int block_bytes;
};

inline constexpr TensorTypeInfo kTensorTypes[] = {
    {TensorType::F32, "F32", 1, 4},           {TensorType::F16, "F16", 1, 2},
    {TensorType::BF16, "BF16", 1, 2},         {TensorType::Q8_0, "Q8_0", 32, 34},
    {TensorType::Q4_0, "Q4_0", 32, 18},       {TensorType::Q5_0, "Q5_0", 32, 22},
    {TensorType::Q4_K, "Q4_K", 256, 144},     {TensorType::Q5_K, "Q5_K", 256, 176},
    {TensorType::Q6_K, "Q6_K", 256, 210},     {TensorType::Q4_1, "Q4_1", 32, 20},
    {TensorType::Q5_1, "Q5_1", 32, 24},       {TensorType::Q2_K, "Q2_K", 256, 84},
    {TensorType::Q3_K, "Q3_K", 256, 110},     {TensorType::IQ4_NL, "IQ4_NL", 32, 18},
    {TensorType::IQ4_XS, "IQ4_XS", 256, 136}, {TensorType::MXFP4, "MXFP4", 32, 17},
    {TensorType::INT4, "INT4", 32, 21},
};

constexpr const TensorTypeInfo& type_info(TensorType type) {
  return kTensorTypes[static_cast<int>(type)];
}

constexpr bool is_quantized(TensorType type) {
  return type_info(type).block_values > 1;
}

// `columns` is a multiple of the type's block.
constexpr std::size_t row_bytes(TensorType type, std::int64_t columns) {
  return static_cast<std::size_t>(columns / type_info(type).block_values) * type_info(type).block_bytes;
}

}  // namespace tickwise
