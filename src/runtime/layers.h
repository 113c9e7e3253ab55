#pragma once

#include <vector>

#include "program/part.h"

namespace tickwise {

// The pieces of a Program that move between devices whole.
struct Layers {
  int count = 0;
  // The numbers of first layers that may be parted from the rest, rising from 0 to `count`. No cut parts two layers
  // that share keys and values.
  std::vector<int> cuts;
  std::vector<int> with_experts;  // Those that have routed experts, rising.
  bool has_logits = false;        // Otherwise the output has no weights, and stays with the last layer.
};

// The device of each piece: kHost, or a GPU from 1 on. Embeddings are always looked up on the host.
struct Assignment {
  std::vector<int> layers;   // Without their routed experts.
  std::vector<int> experts;  // As in Layers::with_experts.
  int output = kHost;

  bool operator==(const Assignment&) const = default;
};

Layers layers_of(const Program& program);
Assignment all_on_host(const Layers& layers);
// The device of each op.
std::vector<int> op_devices_of(const Program& program, const Assignment& assignment);

}  // namespace tickwise
