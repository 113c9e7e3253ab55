#if defined(__x86_64__)

#include "compute/vector/avx512.h"

#include "backends/cpu/kernels/table.h"

namespace tickwise::cpu {

Kernels avx512_kernels() {
  return make_kernels<vector::Avx512>();
}

}  // namespace tickwise::cpu

#endif
