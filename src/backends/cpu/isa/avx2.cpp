#if defined(__x86_64__)

#include "compute/vector/avx2.h"

#include "backends/cpu/kernels/table.h"

namespace tickwise::cpu {

Kernels avx2_kernels() {
  return make_kernels<vector::Avx2>();
}

}  // namespace tickwise::cpu

#endif
