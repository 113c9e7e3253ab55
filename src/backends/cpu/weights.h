#pragma once

#include <cstddef>
#include <map>
#include <utility>

#include "backends/cpu/packed_matrix.h"
#include "base/memory.h"

namespace tickwise::cpu {

// Every matrix of a program, repacked into one buffer in the order of use. The files are not read again.
class Weights {
 public:
  static std::size_t bytes_for(const Program& program);

  Weights(const Program& program, int threads);

  const PackedMatrix& operator[](const Matrix& matrix) const { return packed_.at(matrix.identity()); }

 private:
  Buffer memory_;
  std::map<Matrix::Identity, PackedMatrix> packed_;
};

}  // namespace tickwise::cpu
