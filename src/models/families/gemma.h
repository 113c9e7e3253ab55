#pragma once

#include "models/attention.h"

// What Gemma 2, 3 and 4 have in common. Each half of a layer has a norm after it as well as before.
namespace tickwise {

// Call it once the family's own defaults are assumed.
ModelConfig read_gemma_config(Checkpoint& checkpoint, SlidingPattern pattern);

// For a family whose sliding layers have a RoPE of their own, and so cannot go without a window.
void require_window(const Checkpoint& checkpoint);

// 0 for none. The key is the same in both formats.
float read_softcap(const Checkpoint& checkpoint, std::string_view key);

void embed_scaled(Decoder& decoder);

// Where a half of a layer leaves its output for the norm after it.
Slot branch_slot(Decoder& decoder);

// Returns the state that it reads.
int add_sandwiched_attention(Decoder& decoder, int layer, AttentionStyle style);

// Leaves the output in branch_slot().
void add_gemma_mlp(Decoder& decoder, int layer);

// Adds branch_slot() to the residual through the norm after the MLP, and scales the sum.
void close_gemma_mlp(Decoder& decoder, int layer, float scale = 1);

}  // namespace tickwise
