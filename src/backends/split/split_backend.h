#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "program/part.h"

namespace tickwise {

// Makes the back end of a device's part, with the same options as the whole.
using MakePart = std::function<std::unique_ptr<PartBackend>(int device, Part part)>;

// Runs each op on the device that `op_devices` names, as part_of() asks. Every device but kHost counts as a GPU.
// A page or a state is the bytes of its parts, joined in the order of the devices.
std::unique_ptr<Backend> make_split_backend(const Program& program, std::span<const int> op_devices,
                                            const BackendOptions& options, const MakePart& make_part);

// The host memory in which rows pass between the parts.
std::uint64_t split_scratch_bytes(const Program& program, std::span<const int> op_devices,
                                  const BackendOptions& options);

}  // namespace tickwise
