#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "formats/tensor.h"

namespace tickwise {

// Rows first, first + step, and so on.
struct RowRange {
  int first = 0;
  int count = 0;
  int step = 1;
};

// Stored column j multiplies input (*order)[j]. Null where that is input j, which is all but GPTQ's act-order.
using ColumnOrder = std::shared_ptr<const std::vector<int>>;

// Puts a row's values, which are in the stored order, in that of the input.
void restore_order(const std::vector<int>& order, std::span<float> values);

// A matrix in a model's files. However it lies there, it reads as rows in one type's layout.
class StoredMatrix {
 public:
  struct Description {
    std::string name;
    TensorType type = TensorType::F32;
    int rows = 0;
    int columns = 0;
    const std::byte* address = nullptr;  // Tells matrices apart.
    int group_columns = 0;               // INT4 only: so many columns share a scale and a zero point.
    ColumnOrder column_order;
  };

  explicit StoredMatrix(Description description) : description_(std::move(description)) {}
  virtual ~StoredMatrix() = default;

  const Description& description() const { return description_; }

  // Writes the rows one after another.
  virtual void read(RowRange rows, std::byte* out) const = 0;
  // Takes the file's pages that hold these rows out of resident memory. They can still be read.
  virtual void release(RowRange rows) const = 0;

 private:
  Description description_;
};

using StoredMatrixPtr = std::shared_ptr<const StoredMatrix>;

template <class Type>
void release_pages(const TensorOf<Type>& tensor) {
  if (tensor.file) tensor.file->release(tensor.bytes);
}

// Of a tensor [rows, columns].
StoredMatrixPtr stored_by_rows(Tensor tensor);

// Of a float tensor [columns, rows].
StoredMatrixPtr stored_by_columns(Tensor tensor);

// MXFP4 as safetensors has it: `blocks` is [rows, columns / 32, 16] and `scales` is [rows, columns / 32], both U8.
StoredMatrixPtr stored_as_split_mxfp4(IntegerTensor blocks, IntegerTensor scales);

}  // namespace tickwise
