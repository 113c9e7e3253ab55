#pragma once

#include "backends/ggml/ops/builder.h"

// Each adds one op's nodes to the graph.
namespace tickwise::ggml {

// dense.cpp
void lower(Builder& builder, const Embed& op);
void lower(Builder& builder, const Project& op);
void lower(Builder& builder, const Normalize& op);
void lower(Builder& builder, const Deinterleave& op);
void lower(Builder& builder, const Gate& op);
void lower(Builder& builder, const Mlp& op);
void lower(Builder& builder, const KeepLogitRows& op);
void lower(Builder& builder, const Logits& op);
void lower(Builder& builder, const Output& op);

// attention.cpp
void lower(Builder& builder, const RopeAndCache& op);
void lower(Builder& builder, const Attention& op);
void lower(Builder& builder, const BidirectionalAttention& op);

// experts.cpp
void lower(Builder& builder, const Experts& op);

// recurrent.cpp. For a batch without tokens, it only brings the matrices to each segment's position.
void lower(Builder& builder, const GatedDelta& op);

}  // namespace tickwise::ggml
