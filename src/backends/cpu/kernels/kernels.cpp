#include "backends/cpu/kernels/kernels.h"

#include "base/error.h"

namespace tickwise::cpu {

Kernels kernels_for(Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::Avx2) return avx2_kernels();
  if (isa == Isa::AvxVnni) return avx_vnni_kernels();
  if (isa == Isa::Avx512) return avx512_kernels();
  if (isa == Isa::Avx512Bf16) return avx512_bf16_kernels();
#elif defined(__aarch64__)
  if (isa == Isa::Neon) return neon_kernels();
  if (isa == Isa::NeonI8mm) return neon_i8mm_kernels();
#endif
  fail(Status::Unimplemented, "the CPU back end has no kernels for {}", isa_name(isa));
}

}  // namespace tickwise::cpu
