#pragma once

#include <cstddef>
#include <map>
#include <vector>

#include "backends/cpu/packed_matrix.h"
#include "base/memory.h"
#include "compute/thread_pool.h"
#include "program/program.h"

namespace tickwise::cpu {

// Every matrix of a program, repacked in the order of use, into one buffer for each NUMA node.
// The files are not read again.
class Weights {
 public:
  static std::size_t bytes_for(const Program& program);

  // `pool` will do the multiplying. The repacking runs on as many threads of its own.
  Weights(const Program& program, const ThreadPool& pool);

  const PackedMatrix& operator[](const Matrix& matrix) const { return packed_.at(matrix.identity()); }
  const std::vector<Buffer>& buffers() const { return memory_; }

 private:
  void allocate(const std::vector<const Matrix*>& matrices, const Placement& placement);

  std::vector<Buffer> memory_;
  std::map<Matrix::Identity, PackedMatrix> packed_;
};

}  // namespace tickwise::cpu
