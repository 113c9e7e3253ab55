#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "formats/tensor.h"

namespace tickwise {

struct SafetensorsContent {
  std::vector<Tensor> tensors;  // Views of the parsed bytes.
  std::vector<IntegerTensor> integer_tensors;
  std::map<std::string, std::string> unsupported;  // The other tensors' names, and their types'.
};

SafetensorsContent parse_safetensors(std::span<const std::byte> bytes);

}  // namespace tickwise
