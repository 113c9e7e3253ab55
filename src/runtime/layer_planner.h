#pragma once

#include <functional>

#include "runtime/layers.h"

namespace tickwise {

// Whether a GPU has room for its share of an assignment. The other GPUs' shares do not matter to it.
using Fits = std::function<bool(const Assignment& assignment, int gpu)>;

// Fills GPUs 1 to `gpus` in turn with the first layers, up to `most_layers` of them, and leaves the rest on the host.
// The output follows once all layers have. Unless everything fits, routed experts come last: a token reads few of their
// bytes, so they gain the least from a GPU's memory. Each GPU's share is one that `fits` has accepted, or is empty.
Assignment plan_layers(const Layers& layers, int gpus, int most_layers, const Fits& fits);

// How many of these are not on the host.
int count_on_gpus(const std::vector<int>& devices);

}  // namespace tickwise
