#pragma once

#include <cstddef>
#include <span>

#include "formats/tensor_type.h"

namespace tickwise {

// In both, the number of values is a multiple of the type's block, and the bytes need no alignment.
void dequantize_row(TensorType type, const std::byte* row, std::span<float> values);

// `type` is a float type, Q8_0, Q4_0, Q5_0 or Q4_K. Values that are not finite give a row of no use, but do no harm.
void quantize_row(TensorType type, std::span<const float> values, std::byte* row);

}  // namespace tickwise
