#pragma once

#include <memory>

#include "backends/ggml/devices.h"

namespace tickwise::ggml {

// As GpuDriver::make_backend.
std::unique_ptr<PartBackend> make_part_backend(const Device& device, Part part, const BackendOptions& options);

}  // namespace tickwise::ggml
