#include <cmath>

#include "base/error.h"
#include "models/attention.h"
#include "models/families/families.h"
#include "models/feed_forward.h"

namespace tickwise {
namespace {

constexpr ConfigStyle kGpt2Config{.keys = {.layers = "n_layer",
                                           .width = "n_embd",
                                           .mlp_width = "n_inner",
                                           .heads = "n_head",
                                           .context = "n_positions",
                                           .norm_epsilon = "layer_norm_epsilon",
                                           .activation = "activation_function"},
                                  .norm = Norm::Kind::Layer,
                                  .activation = Activation::Kind::GeluTanh,
                                  .mlp_ratio = 4};

float attention_scale(const Fields& settings, int head_size, int layer) {
  double scale = settings.flag("scale_attn_weights").value_or(true) ? 1 / std::sqrt(head_size) : 1;
  if (settings.flag("scale_attn_by_inverse_layer_idx").value_or(false)) scale /= layer + 1;
  return static_cast<float>(scale);
}

}  // namespace

// GPT-2: learned positions, layer norms, a plain MLP, and biases everywhere.
Model build_gpt2(Checkpoint& checkpoint) {
  checkpoint.assume(R"({"n_layer": 12, "n_embd": 768, "n_head": 12, "n_positions": 1024, "layer_norm_epsilon": 1e-5,
                        "tie_word_embeddings": true})");
  const Fields settings = checkpoint.settings();
  if (settings.flag("add_cross_attention").value_or(false)) refuse("add_cross_attention is not supported");
  Weights& weights = checkpoint.weights();
  // OpenAI's own files were saved without the output matrix's wrapper.
  checkpoint.set_prefixes(weights.has_weight({"ln_f"}) ? "" : "transformer.", "h.");
  const ModelConfig config = read_config(checkpoint, kGpt2Config);
  Decoder decoder(checkpoint, config, {.lying = Weights::Lying::ColumnsFirst});
  const WeightName positions = checkpoint.body_name("wpe", "position_embd");
  decoder.embed(1, "wte", weights.matrix(positions, config.context, config.width, Weights::Role::Exact));
  for (int layer = 0; layer < config.layer_count(); ++layer) {
    // Older files hold the causal mask and the value that it puts in.
    for (const char* buffer : {"attn.bias", "attn.masked_bias"}) weights.skip({buffer, buffer, layer});
    add_attention(decoder, layer,
                  {.scale = attention_scale(settings, config.layers[layer].kv.head_size, layer),
                   .input_bias = true,
                   .output_bias = true,
                   .fused_module = "attn.c_attn",
                   .output_module = "attn.c_proj"},
                  {.norm = decoder.norm({"ln_1", "attn_norm", layer})});
    decoder.add(
        plain_mlp(decoder, layer, "mlp.c_fc", "mlp.c_proj", {.norm = decoder.norm({"ln_2", "ffn_norm", layer})}));
  }
  return decoder.finish(
      {.norm_module = "ln_f", .bias = checkpoint.is_gguf() && weights.has_bias(checkpoint.output_name())});
}

}  // namespace tickwise
