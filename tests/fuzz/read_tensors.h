#pragma once

#include <cstdint>
#include <vector>

#include "formats/quantize.h"
#include "formats/tensor.h"

namespace tickwise {

// Reads as many values as each shape promises, so that the sanitizer sees a view that leaves its file.
inline void read_tensors(const std::vector<Tensor>& tensors) {
  for (const Tensor& tensor : tensors) {
    std::uint64_t count = 1;
    for (const std::int64_t size : tensor.shape) count *= size;
    std::vector<float> values(count);
    dequantize_row(tensor.type, tensor.bytes.data(), values);
  }
}

}  // namespace tickwise
