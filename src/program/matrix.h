#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <tuple>

#include "formats/stored_matrix.h"

namespace tickwise {

// [rows, columns]; a product maps `columns` inputs to `rows` outputs. A view of a model's files: cheap to copy, and
// nothing is read until a back end asks.
class Matrix {
 public:
  // What a back end computes with. Where it differs from stored_type(), each row is quantised while it loads.
  TensorType type = TensorType::F32;

  Matrix() = default;
  explicit Matrix(StoredMatrixPtr stored);
  // Of a tensor [rows, columns].
  explicit Matrix(Tensor tensor);

  // `count` of this matrix's rows: first, first + step, and so on. They must exist.
  Matrix slice(int first, int count, int step = 1) const;

  const std::string& name() const { return stored_->description().name; }
  int rows() const { return rows_.count; }
  int columns() const { return stored_->description().columns; }
  TensorType stored_type() const { return stored_->description().type; }
  int group_columns() const { return stored_->description().group_columns; }
  // Where it is not null, a product must gather its input by it. A model's equal orders are one object.
  const ColumnOrder& column_order() const { return stored_->description().column_order; }
  // The size of the weights in `type`.
  std::int64_t bytes() const;

  // Equal for two matrices that are the same numbers, as tied embeddings are.
  using Identity = std::tuple<const std::byte*, TensorType, int, int, int, int>;
  Identity identity() const;

  // Writes rows in `type`'s layout, row_bytes(type, columns()) apart. Many at once are faster.
  void read_rows(int first, int count, std::byte* out) const;
  // The values of a row that read_rows wrote, in the order of the input.
  void decode_row(const std::byte* row, std::span<float> values) const;
  // Takes the file's pages that hold these rows out of resident memory. They can still be read.
  void release_rows(int first, int count) const { stored_->release(stored_rows(first, count, 1)); }

 private:
  RowRange stored_rows(int first, int count, int step) const;

  StoredMatrixPtr stored_;
  RowRange rows_;
};

}  // namespace tickwise
