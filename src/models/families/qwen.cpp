#include <algorithm>
#include <climits>

#include "models/families/families.h"
#include "models/pre_norm.h"

namespace tickwise {
namespace {

constexpr std::string_view kQwenDefaults = R"({"max_position_embeddings": 32768, "sliding_window": 4096})";

// GGUF records no window.
bool uses_window(const Checkpoint& checkpoint) {
  return !checkpoint.is_gguf() && checkpoint.settings().flag("use_sliding_window").value_or(false);
}

ModelConfig read_dense_config(Checkpoint& checkpoint) {
  checkpoint.assume(kQwenDefaults);
  ModelConfig config = read_config(checkpoint);
  if (uses_window(checkpoint)) {
    // Despite its name, this counts the first layers, which have no window.
    const int first = checkpoint.settings().integer("max_window_layers", 0, INT_MAX).value_or(28);
    slide_some_layers(checkpoint, config, {.first = first});
  }
  return config;
}

AttentionStyle qwen3_attention(const Checkpoint& checkpoint) {
  const bool bias = has_attention_bias(checkpoint);
  return {.input_bias = bias, .output_bias = bias, .head_norms = true};
}

// Which layers keep a plain MLP. In GGUF only the tensors tell.
std::vector<bool> read_dense_layers(const Checkpoint& checkpoint, int layers) {
  const Fields settings = checkpoint.settings();
  const int step = settings.integer("decoder_sparse_step", 1, INT_MAX).value_or(1);
  std::vector<bool> dense(layers);
  for (int layer = 0; layer < layers; ++layer) {
    dense[layer] =
        checkpoint.is_gguf() ? checkpoint.weights().has_weight({"", "ffn_gate", layer}) : (layer + 1) % step != 0;
  }
  for (const std::int64_t layer : settings.counts("mlp_only_layers").value_or(std::vector<std::int64_t>{})) {
    if (layer < layers) dense[layer] = true;
  }
  return dense;
}

}  // namespace

// Qwen2 and 2.5: biases on query, key and value.
Model build_qwen2(Checkpoint& checkpoint) {
  Decoder decoder(checkpoint, read_dense_config(checkpoint));
  return write_pre_norm_layers(decoder, {.input_bias = true});
}

// Qwen3: each query and key head is normalised, and the head size does not follow from the width.
Model build_qwen3(Checkpoint& checkpoint) {
  checkpoint.assume(R"({"head_dim": 128})");
  Decoder decoder(checkpoint, read_dense_config(checkpoint));
  return write_pre_norm_layers(decoder, qwen3_attention(checkpoint));
}

// Qwen3 with mixtures of experts. Every published one renormalises, and GGUF has no way to say otherwise.
Model build_qwen3_moe(Checkpoint& checkpoint) {
  checkpoint.assume(kQwenDefaults);
  checkpoint.assume(R"({"intermediate_size": 6144, "num_key_value_heads": 4, "num_experts": 128,
                        "num_experts_per_tok": 8, "moe_intermediate_size": 768})");
  ModelConfig config = read_config(checkpoint);
  if (uses_window(checkpoint)) slide_all_layers(checkpoint, config);
  Decoder decoder(checkpoint, config);
  const Mixture mixture = read_mixture(decoder, "num_experts_per_tok", "moe_intermediate_size");
  const bool renormalize = checkpoint.settings().flag("norm_topk_prob").value_or(checkpoint.is_gguf());
  const std::vector<bool> dense = read_dense_layers(checkpoint, config.layer_count());
  return write_pre_norm_layers(decoder, qwen3_attention(checkpoint), {}, [&](Decoder&, int layer, Wiring wiring) -> Op {
    if (dense[layer]) return gated_mlp(decoder, layer, std::move(wiring));
    Experts experts = routed_experts(decoder, layer, mixture, {}, std::move(wiring));
    experts.renormalize = renormalize;
    return experts;
  });
}

}  // namespace tickwise
