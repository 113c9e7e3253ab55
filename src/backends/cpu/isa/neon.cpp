#if defined(__aarch64__)

#include "compute/vector/neon.h"

#include "backends/cpu/kernels/table.h"

namespace tickwise::cpu {

Kernels neon_kernels() {
  return make_kernels<vector::Neon>();
}

}  // namespace tickwise::cpu

#endif
