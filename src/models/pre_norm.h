#pragma once

#include <functional>

#include "models/attention.h"
#include "models/feed_forward.h"

namespace tickwise {

// Makes the second half of a layer.
using FeedForward = std::function<Op(Decoder& decoder, int layer, Wiring wiring)>;

// Llama's plan: in each layer, rotary attention and a feed-forward part each add to the residual what they make of its
// norm.
Model write_pre_norm_layers(Decoder& decoder, AttentionStyle attention, const RopeStyle& rope = {},
                            const FeedForward& feed_forward = gated_mlp);

}  // namespace tickwise
