#pragma once

#include "backends/ggml/batch_layout.h"
#include "backends/ggml/pools.h"
#include "backends/ggml/weights.h"

namespace tickwise::ggml {

// What the graphs of a part are built from. Making one touches neither the weights nor the device's memory.
struct DevicePart {
  // `device` and `part` outlive this.
  DevicePart(const Device& device, const Part& part, const BackendOptions& options);

  const Device& device;
  const Part& part;
  const BackendOptions options;
  Weights weights;
  Pools pools;
  LayoutRules rules;
};

}  // namespace tickwise::ggml
