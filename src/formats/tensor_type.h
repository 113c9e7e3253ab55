#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tickwise {

// Quantised types use GGUF's block layouts (formats/blocks.h).
enum class TensorType { F32, F16, BF16, Q8_0, Q4_0, Q5_0, Q4_K, Q5_K, Q6_K };

struct TensorTypeInfo {
  TensorType type;
  std::string_view name;
  int block_values;
  int block_bytes;
};

inline constexpr TensorTypeInfo kTensorTypes[] = {
    {TensorType::F32, "F32", 1, 4},       {TensorType::F16, "F16", 1, 2},       {TensorType::BF16, "BF16", 1, 2},
    {TensorType::Q8_0, "Q8_0", 32, 34},   {TensorType::Q4_0, "Q4_0", 32, 18},   {TensorType::Q5_0, "Q5_0", 32, 22},
    {TensorType::Q4_K, "Q4_K", 256, 144}, {TensorType::Q5_K, "Q5_K", 256, 176}, {TensorType::Q6_K, "Q6_K", 256, 210},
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
