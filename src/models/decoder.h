#pragma once

#include <vector>

#include "formats/model_files.h"
#include "models/config.h"
#include "models/model.h"
#include "models/weights.h"

namespace tickwise {

// How a family's layers differ from Llama's.
struct DecoderStyle {
  Rope::Pairing pairing = Rope::Pairing::Halves;
  bool input_bias = false;  // Of query, key and value.
  bool output_bias = false;
  bool head_norms = false;   // Of query and key.
  std::vector<int> windows;  // For each layer. Empty for none.
};

// Whether all four attention projections have a bias: config.json says so, and in GGUF the tensors do.
bool has_attention_bias(const ModelFiles& files, const Weights& weights);

// A pre-norm decoder: embedding, layers of rotary attention and a gated MLP, logits.
Model build_decoder(const ModelFiles& files, const ModelConfig& config, const DecoderStyle& style, Weights& weights);

}  // namespace tickwise
