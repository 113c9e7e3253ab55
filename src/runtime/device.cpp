#include "runtime/device.h"

#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "backends/reference/reference_backend.h"

namespace tickwise {

BackendFootprint Device::footprint(const Program& program, const BackendOptions& options) const {
  return isa_ == Isa::Scalar ? reference_footprint(program, options) : cpu_footprint(program, options, threads());
}

std::unique_ptr<Backend> Device::make_backend(Program program, const BackendOptions& options) {
  if (isa_ == Isa::Scalar) return make_reference_backend(std::move(program), options);
  return make_cpu_backend(std::move(program), options, isa_, pool_);
}

}  // namespace tickwise
