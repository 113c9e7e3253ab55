#pragma once

#include "models/decoder.h"

// Qwen3.5's recurrent layer.
namespace tickwise {

// The sizes that all such layers of a model share, without weights or slots. Refuses those that no back end can run.
GatedDelta read_delta_sizes(const Checkpoint& checkpoint);

// Adds the ops from the input projections to the output projection.
void add_gated_delta(Decoder& decoder, int layer, const GatedDelta& sizes, Wiring wiring);

}  // namespace tickwise
