#if defined(__aarch64__)

#include "compute/vector/neon.h"

#include "backends/cpu/kernels/table.h"

namespace tickwise::cpu {

Kernels neon_i8mm_kernels() {
  Kernels kernels = neon_kernels();
  set_quantized_products<vector::NeonI8mm>(kernels);
  return kernels;
}

}  // namespace tickwise::cpu

#endif
