#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "formats/tensor_type.h"

namespace tickwise {

// A view of a tensor in a model file, whose size has been checked against its shape.
template <class Type>
struct TensorOf {
  std::string name;
  Type type{};
  std::vector<std::int64_t> shape;  // Outermost first: a matrix is {rows, columns}.
  std::span<const std::byte> bytes;
  std::shared_ptr<const MappedFile> file;  // Keeps `bytes` alive. Null when someone else does.
};

using Tensor = TensorOf<TensorType>;

// What safetensors keeps the parts of a quantised matrix in.
enum class IntegerType { U8, I32 };
using IntegerTensor = TensorOf<IntegerType>;

constexpr std::string_view name_of(IntegerType type) {
  return type == IntegerType::U8 ? "U8" : "I32";
}

}  // namespace tickwise
