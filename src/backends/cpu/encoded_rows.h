#pragma once

#include <array>
#include <bitset>
#include <cstddef>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "base/memory.h"
#include "program/program.h"

namespace tickwise::cpu {

using InputForms = std::bitset<kInputFormCount>;

// The input of products, in the forms that the kernels read. Rows lie in tiles of kTileTokens.
class EncodedRows {
 public:
  // How a row is encoded.
  struct Shape {
    int columns = 0;
    InputForms forms;
    const std::vector<int>* column_order = nullptr;  // See Matrix::column_order.

    bool operator==(const Shape&) const = default;
  };

  static std::size_t bytes_for(const Program& program, int max_tokens, int threads);
  static std::size_t row_bytes(InputForm form, int columns);

  // Has room for the input of any of the program's products, those of experts included.
  EncodedRows(const Program& program, int max_tokens, const Kernels& kernels, int threads);

  // Threads may fill different rows at once. `norm` may be null.
  void encode(const Shape& shape, const float* values, const Norm* norm, int row, int thread);
  void copy(const Shape& shape, int from_row, int to_row);

  // A row's first block.
  std::byte* at(InputForm form, int columns, int row) const;

 private:
  const Kernels& kernels_;
  std::array<Buffer, kInputFormCount> forms_;
  std::size_t staged_floats_;
  Buffer staged_;  // Two padded rows for each thread.
};

}  // namespace tickwise::cpu
