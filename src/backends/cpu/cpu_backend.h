#pragma once

#include <memory>

#include "compute/isa.h"
#include "compute/thread_pool.h"
#include "program/part.h"

namespace tickwise {

// Our own kernels. `isa` is not Isa::Scalar, and `pool` outlives the back end.
// The weights are repacked on threads of its own, so loading does not hold up the models that are being served.
std::unique_ptr<Backend> make_cpu_backend(Program program, const BackendOptions& options, Isa isa, ThreadPool& pool);
std::unique_ptr<PartBackend> make_cpu_part(Part part, const BackendOptions& options, Isa isa, ThreadPool& pool);

BackendFootprint cpu_footprint(const Program& program, const BackendOptions& options, int threads);

}  // namespace tickwise
