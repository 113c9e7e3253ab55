#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backends/cpu/kernels/layout.h"
#include "program/matrix.h"

namespace tickwise::cpu {

// A matrix in the kernels' layout, in memory that someone else owns. Rows and columns are padded with zeros.
// Its strips are divided evenly into parts, one for each NUMA node.
class PackedMatrix {
 public:
  PackedMatrix(const Matrix& matrix, int parts);

  int first_strip(int part) const { return static_cast<int>(std::int64_t{strips()} * part / std::ssize(parts_)); }
  std::size_t part_bytes(int part) const { return (first_strip(part + 1) - first_strip(part)) * strip_bytes_; }
  // `memory` is zeroed, aligned to 64 bytes and part_bytes(part) long.
  void set_memory(int part, std::byte* memory) { parts_[part] = memory; }

  // Fills one strip. Threads may fill different strips at once.
  void pack_strip(const Matrix& matrix, int strip) const;

  // The same values that dequantize_row gives.
  void read_row(int row, std::span<float> values) const;

  TensorType type() const { return type_; }
  int rows() const { return rows_; }
  int columns() const { return columns_; }
  int strips() const { return (rows_ + kStripRows - 1) / kStripRows; }
  int blocks() const { return blocks_; }
  // INT4 only: so many blocks share a scale and a zero point.
  int group_blocks() const { return group_blocks_; }
  // See Matrix::column_order.
  const std::vector<int>* column_order() const { return column_order_.get(); }
  std::size_t strip_bytes() const { return strip_bytes_; }
  std::byte* strip(int index) const;

 private:
  TensorType type_;
  int rows_;
  int columns_;
  int group_blocks_;
  ColumnOrder column_order_;
  int blocks_ = 0;
  std::size_t strip_bytes_ = 0;
  std::vector<std::byte*> parts_;
};

}  // namespace tickwise::cpu
