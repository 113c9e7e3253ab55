#pragma once

#include <cstddef>
#include <span>

#include "backends/cpu/kernels/layout.h"
#include "program/program.h"

namespace tickwise::cpu {

// A matrix in the kernels' layout, in memory that someone else owns. Rows and columns are padded with zeros.
class PackedMatrix {
 public:
  static std::size_t bytes_for(const Matrix& matrix);

  // `memory` is zeroed, aligned to 64 bytes and bytes_for(matrix) long.
  PackedMatrix(const Matrix& matrix, std::byte* memory);

  // Fills one strip. Threads may fill different strips at once.
  void pack_strip(const Matrix& matrix, int strip) const;

  // The same values that dequantize_row gives.
  void read_row(int row, std::span<float> values) const;

  TensorType type() const { return type_; }
  int rows() const { return rows_; }
  int columns() const { return columns_; }
  int strips() const { return (rows_ + kStripRows - 1) / kStripRows; }
  int blocks() const { return blocks_; }
  std::size_t strip_bytes() const { return strip_bytes_; }
  std::byte* strip(int index) const { return memory_ + index * strip_bytes_; }

 private:
  TensorType type_;
  int rows_;
  int columns_;
  int blocks_ = 0;
  std::size_t strip_bytes_ = 0;
  std::byte* memory_;
};

}  // namespace tickwise::cpu
