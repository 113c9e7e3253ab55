#if defined(__x86_64__)

#include "compute/vector/avx512.h"

#include "backends/cpu/kernels/table.h"

namespace tickwise::cpu {

Kernels avx512_bf16_kernels() {
  Kernels kernels = avx512_kernels();
  kernels.has_bf16_dot = true;
  set_forms<vector::Avx512Bf16, InputForm::BF16>(kernels);
  set_products<vector::Avx512Bf16, TensorType::BF16>(kernels);
  return kernels;
}

}  // namespace tickwise::cpu

#endif
