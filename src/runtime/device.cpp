#include "runtime/device.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "backends/reference/reference_backend.h"
#include "backends/split/split_backend.h"

namespace tickwise {
namespace {

bool is_all_on_host(std::span<const int> op_devices) {
  return std::ranges::all_of(op_devices, [](int device) { return device == kHost; });
}

}  // namespace

BackendFootprint Device::host_footprint(const Program& program, std::span<const int> op_devices,
                                        const BackendOptions& options) const {
  const auto footprint_of = [&](const Program& own) {
    return isa_ == Isa::Scalar ? reference_footprint(own, options) : cpu_footprint(own, options, threads());
  };
  if (is_all_on_host(op_devices)) return footprint_of(program);
  BackendFootprint footprint = footprint_of(part_of(program, op_devices, kHost).program);
  footprint.scratch += split_scratch_bytes(program, op_devices, options);
  return footprint;
}

GpuFootprint Device::gpu_footprint(const Program& program, std::span<const int> op_devices, int device,
                                   const BackendOptions& options) const {
  if (std::ranges::count(op_devices, device) == 0) return {};
  GpuFootprint footprint = driver_.footprint(gpu(device), part_of(program, op_devices, device), options);
  if (program.is_encoder()) footprint.scratch_per_page = footprint.host.per_page = 0;  // It has no pool.
  return footprint;
}

std::unique_ptr<Backend> Device::make_backend(Program program, std::span<const int> op_devices,
                                              const BackendOptions& options) {
  if (is_all_on_host(op_devices)) {
    if (isa_ == Isa::Scalar) return make_reference_backend(std::move(program), options);
    return make_cpu_backend(std::move(program), options, isa_, pool_);
  }
  std::unique_ptr<Backend> backend = make_split_backend(program, op_devices, options, [&](int device, Part part) {
    if (device != kHost) return driver_.make_backend(gpu(device), std::move(part), options);
    if (isa_ == Isa::Scalar) return make_reference_part(std::move(part), options);
    return make_cpu_part(std::move(part), options, isa_, pool_);
  });
  // Reading one part's matrices also maps the pages around them, which may be another part's.
  for (const Matrix* matrix : distinct_matrices(program)) matrix->release_rows(0, matrix->rows());
  return backend;
}

}  // namespace tickwise
