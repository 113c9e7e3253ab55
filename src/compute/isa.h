#pragma once

#include <string_view>
#include <vector>

namespace tickwise {

// The instruction sets that have kernels.
enum class Isa { Scalar, Avx2, AvxVnni, Avx512, Avx512Bf16, Neon, NeonI8mm };

// The name that TICKWISE_ISA takes.
std::string_view isa_name(Isa isa);

// Those that this processor runs, slowest first.
std::vector<Isa> available_isas();

// The one that TICKWISE_ISA names, or else the fastest. Refuses a name that is unknown or not available.
Isa select_isa();

}  // namespace tickwise
