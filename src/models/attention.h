#pragma once

#include <array>
#include <optional>
#include <string>

#include "models/decoder.h"

namespace tickwise {

// How a layer's attention differs from Llama's.
struct AttentionStyle {
  std::optional<int> rope;
  std::optional<float> scale;  // Unset: 1 / sqrt(head size).
  float softcap = 0;
  bool input_bias = false;  // Of query, key and value.
  bool output_bias = false;
  bool head_norms = false;  // Of query and key.
  bool value_norm = false;  // It has no weights.
  bool value_is_key = false;
  bool sinks = false;
  bool output_gate = false;         // The query's matrix has a gate after each head.
  std::optional<int> shared_state;  // An earlier layer's, which this one reads in place of keys and values of its own.
  // Names in safetensors. The first is of one matrix for query, key and value, if the family has that.
  std::string fused_module;
  std::array<std::string, 3> input_modules = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"};
  std::string output_module = "self_attn.o_proj";
};

// Whether all four attention projections have a bias: config.json says so, and in GGUF the tensors do.
bool has_attention_bias(const Checkpoint& checkpoint, int layer = 0);

// The norm before attention, under Llama's name.
Norm attention_norm(Decoder& decoder, int layer);

// Adds the ops from the input projections to the output projection. Returns the state that they read.
int add_attention(Decoder& decoder, int layer, const AttentionStyle& style, Wiring wiring);

// The same in both directions, from the residual and into it. Of the style, the scale, the biases and the names count.
void add_encoder_attention(Decoder& decoder, int layer, const AttentionStyle& style);

}  // namespace tickwise
