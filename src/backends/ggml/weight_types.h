#pragma once

#include <ggml.h>

#include <cstddef>
#include <span>
#include <vector>

#include "program/matrix.h"

// The types in which weights lie on a device.
namespace tickwise::ggml {

// For matrices that share a tensor, as a layer's experts do, or for one alone. It is their own type, with two
// exceptions:
// - GPTQ's and AWQ's become Q5_0, whose codes hold every difference of a 4-bit code and a zero point.
// - They become floats if their types differ, or if `input_order` asks to undo the column order of quantised blocks.
TensorType device_type(std::span<const Matrix* const> matrices, bool input_order);

ggml_type ggml_type_of(TensorType type);

// Rows in the layout of `type`, which device_type() gave for the same `input_order`.
std::vector<std::byte> read_rows_as(const Matrix& matrix, TensorType type, bool input_order, int first, int count);

}  // namespace tickwise::ggml
