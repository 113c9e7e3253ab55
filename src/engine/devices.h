#pragma once

#include <span>

#include "runtime/device.h"
#include "tickwise/devices.h"
#include "tickwise/stats.h"

namespace tickwise {

// The devices as they are now, with what these models have on them.
Backends backends_in_use(const Device& device, std::span<const ModelInfo> models);

}  // namespace tickwise
