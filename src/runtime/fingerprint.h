#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compute/isa.h"
#include "formats/model_files.h"
#include "runtime/device.h"
#include "tickwise/options.h"

namespace tickwise {

// Raise it with any change to the bits that a back end computes, or to the layout of a page.
// Snapshots on disk from before the change are then no longer used.
inline constexpr int kNumericsVersion = 2;

// 32 hex digits that differ whenever the same tokens could give different pages or states. It does not depend on the
// files' names or times. Reads all the weights, and leaves none of them resident. `rings` says for each attention state
// whether it lives in a ring, and so not in the pages. `placement` is placement_summary's.
std::string model_fingerprint(const ModelFiles& files, Quantization quantize, bool long_rope, KvType kv_type, Isa isa,
                              const std::vector<bool>& rings = {}, std::string_view placement = {});

// Which kernels run each op, and so also how a page is laid out. Empty where the CPU runs all of them.
std::string placement_summary(const Device& device, std::span<const int> op_devices);

}  // namespace tickwise
