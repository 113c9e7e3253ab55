#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/json.h"
#include "formats/tensor.h"

namespace tickwise {

struct GgufContent {
  json::object metadata;
  std::vector<Tensor> tensors;  // Views of the parsed bytes.
};

// One little-endian GGUF file of version 2 or 3.
GgufContent parse_gguf(std::span<const std::byte> bytes);

}  // namespace tickwise
