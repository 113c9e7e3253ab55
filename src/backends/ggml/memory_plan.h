#pragma once

#include <cstdint>

#include "backends/ggml/device_part.h"

namespace tickwise::ggml {

struct MemoryPlan {
  GpuFootprint footprint;
  std::uint64_t scratch = 0;      // For graphs, with the part's own pages and slots.
  std::uint64_t graph_bytes = 0;  // On the host, for the graphs that are kept.
};

// Lowers each stretch for the largest batch, which also plans the weights. Throws Status::Unimplemented for a part that
// the device cannot run.
MemoryPlan plan_memory(DevicePart& owner);

}  // namespace tickwise::ggml
