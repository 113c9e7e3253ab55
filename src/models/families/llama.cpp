#include <climits>

#include "models/families/families.h"
#include "models/pre_norm.h"

namespace tickwise {
namespace {

// llama.cpp's converter interleaves the two halves of each query and key head.
RopeStyle llama_rope(const Checkpoint& checkpoint) {
  return {.pairing = checkpoint.is_gguf() ? Rope::Pairing::Adjacent : Rope::Pairing::Halves};
}

}  // namespace

// Llama 2 and 3 and SmolLM. In GGUF also Mistral and Mixtral, which the converter writes as Llama without a window.
Model build_llama(Checkpoint& checkpoint) {
  if (checkpoint.is_gguf() && checkpoint.settings().integer("expert_count", 0, INT_MAX) > 0) {
    return build_mixtral(checkpoint);
  }
  const bool bias = has_attention_bias(checkpoint);
  Decoder decoder(checkpoint, read_config(checkpoint));
  return write_pre_norm_layers(decoder, {.input_bias = bias, .output_bias = bias}, llama_rope(checkpoint));
}

// Llama with a sliding window, in every layer unless layer_types says otherwise.
Model build_mistral(Checkpoint& checkpoint) {
  checkpoint.assume(R"({"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096})");
  ModelConfig config = read_config(checkpoint);
  slide_some_layers(checkpoint, config, {});
  Decoder decoder(checkpoint, config);
  return write_pre_norm_layers(decoder, {});
}

// Mistral with a mixture of experts for each MLP.
Model build_mixtral(Checkpoint& checkpoint) {
  checkpoint.assume(R"({"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
                        "rope_theta": 1e6, "num_experts": 8, "num_experts_per_tok": 2})");
  ModelConfig config = read_config(checkpoint);
  slide_all_layers(checkpoint, config);
  Decoder decoder(checkpoint, config);
  const Mixture mixture = read_mixture(decoder, "num_experts_per_tok", "intermediate_size");
  // The published names. transformers 5 can also save the usual ones.
  MixtureNames names{"block_sparse_moe.gate", "block_sparse_moe.experts", "w1", "w3", "w2"};
  if (!decoder.weights().has_weight({names.router, "", 0})) names = {};
  return write_pre_norm_layers(decoder, {}, llama_rope(checkpoint), [&](Decoder&, int layer, Wiring wiring) {
    return routed_experts(decoder, layer, mixture, names, std::move(wiring));
  });
}

}  // namespace tickwise
