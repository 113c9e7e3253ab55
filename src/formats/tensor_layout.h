#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/tensor_type.h"

// The checks that GGUF and safetensors share. Every number here comes from a file.
namespace tickwise {

std::optional<TensorType> tensor_type_named(std::string_view name);

// Says which types there are.
[[noreturn]] void refuse_tensor_type(std::string_view tensor, std::string_view type);

// Refuses a shape that overflows.
std::uint64_t count_values(std::string_view name, std::span<const std::int64_t> shape);

// Refuses a shape that overflows, or whose rows are not whole blocks.
std::uint64_t tensor_bytes(std::string_view name, TensorType type, std::span<const std::int64_t> shape);

// Where a tensor lies in a file's data section.
struct Extent {
  std::string_view name;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

// Refuses extents that overlap or end past `data_bytes`.
void check_extents(std::vector<Extent> extents, std::uint64_t data_bytes);

}  // namespace tickwise
