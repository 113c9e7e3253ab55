#pragma once

#include <memory>

#include "backends/ggml/device_part.h"
#include "backends/ggml/graph.h"

namespace tickwise::ggml {

// Both throw Status::Unimplemented for what the device cannot run. The graphs have no scratch yet.
std::unique_ptr<Graph> lower_stretch(DevicePart& owner, const Stretch& stretch, const BatchLayout& batch);
// For segments without tokens: it replays what each has accepted into the matrices of all recurrent layers.
std::unique_ptr<Graph> lower_replay(DevicePart& owner, const BatchLayout& batch);

}  // namespace tickwise::ggml
