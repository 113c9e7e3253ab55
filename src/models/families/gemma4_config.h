#pragma once

#include "models/config.h"

namespace tickwise {

struct Gemma4Config {
  ModelConfig model;           // All full layers have the same heads, and so have all sliding ones.
  int first_shared_layer = 0;  // From here on, a layer reads the state of the last earlier one of its kind.
  int per_layer_width = 0;     // Of each layer's own embedding. 0 for none.
  bool full_layers_share_key_and_value = false;
  bool has_experts = false;
};

Gemma4Config read_gemma4_config(Checkpoint& checkpoint);

}  // namespace tickwise
