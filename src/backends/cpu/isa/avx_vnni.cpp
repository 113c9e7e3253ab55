#if defined(__x86_64__)

#include "compute/vector/avx2.h"

#include "backends/cpu/kernels/table.h"

namespace tickwise::cpu {

Kernels avx_vnni_kernels() {
  Kernels kernels = avx2_kernels();
  set_quantized_products<vector::AvxVnni>(kernels);
  set_attention<vector::AvxVnni>(kernels);
  return kernels;
}

}  // namespace tickwise::cpu

#endif
