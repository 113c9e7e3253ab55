#pragma once

#include "formats/int4_packing.h"
#include "formats/stored_matrix.h"

// GPTQ's and AWQ's matrices, which read as rows of TensorType::INT4.
namespace tickwise {

// Rows are a multiple of 8, and columns a multiple of 32. A word holds eight 4-bit numbers.
struct Int4Tensors {
  IntegerTensor codes;  // I32. GPTQ: [columns / 8, rows]. AWQ: [columns, rows / 8].
  IntegerTensor zeros;  // I32 [groups, rows / 8]
  Tensor scales;        // F16 or BF16 [groups, rows]
};

// From GPTQ's g_idx, I32 [columns]: the order that puts each group's columns side by side.
// Empty where they already are. Refuses groups of another size.
std::vector<int> order_by_group(const IntegerTensor& groups, int group_columns);

// The shapes have been checked. `group_columns` is a multiple of 32; the last group may be shorter.
StoredMatrixPtr stored_as_int4(Int4Packing::Method method, Int4Tensors tensors, int group_columns, ColumnOrder order);

}  // namespace tickwise
