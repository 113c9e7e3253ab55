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
struct Tensor {
  std::string name;
  TensorType type = TensorType::F32;
  std::vector<std::int64_t> shape;  // Outermost first: a matrix is {rows, columns}.
  std::span<const std::byte> bytes;
  std::shared_ptr<const MappedFile> file;  // Keeps `bytes` alive. Null when someone else does.
};

}  // namespace tickwise
