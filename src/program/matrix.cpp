#include "program/matrix.h"

#include <utility>
#include <vector>

#include "base/error.h"
#include "base/memory.h"
#include "formats/quantize.h"

namespace tickwise {

Matrix::Matrix(StoredMatrixPtr stored)
    : type(stored->description().type), stored_(std::move(stored)), rows_{0, stored_->description().rows} {}

Matrix::Matrix(Tensor tensor) : Matrix(stored_by_rows(std::move(tensor))) {}

RowRange Matrix::stored_rows(int first, int count, int step) const {
  if (first < 0 || count < 1 || step < 1 || first + std::int64_t{count - 1} * step >= rows()) {
    refuse("tensor {} has {} rows, and not {} from row {} in steps of {}", quote(name()), rows(), count, first, step);
  }
  return {rows_.first + first * rows_.step, count, rows_.step * step};
}

Matrix Matrix::slice(int first, int count, int step) const {
  Matrix part = *this;
  part.rows_ = stored_rows(first, count, step);
  return part;
}

std::int64_t Matrix::bytes() const {
  if (type != TensorType::INT4) return rows() * static_cast<std::int64_t>(row_bytes(type, columns()));
  // A group has a 16-bit scale and a 4-bit zero point.
  return std::int64_t{rows()} * (columns() + 5 * divide_up(columns(), group_columns())) / 2;
}

Matrix::Identity Matrix::identity() const {
  return {stored_->description().address, type, columns(), rows_.first, rows_.count, rows_.step};
}

void Matrix::read_rows(int first, int count, std::byte* out) const {
  const RowRange range = stored_rows(first, count, 1);
  if (type == stored_type()) return stored_->read(range, out);
  const std::size_t stride = row_bytes(stored_type(), columns());
  std::vector<std::byte> stored(count * stride);
  stored_->read(range, stored.data());
  std::vector<float> values(columns());
  for (int row = 0; row < count; ++row) {
    dequantize_row(stored_type(), &stored[row * stride], values);
    quantize_row(type, values, out + row * row_bytes(type, columns()));
  }
}

void Matrix::decode_row(const std::byte* row, std::span<float> values) const {
  dequantize_row(type, row, values);
  if (column_order()) restore_order(*column_order(), values);
}

}  // namespace tickwise
