#include <algorithm>
#include <climits>

#include "base/error.h"
#include "models/attention.h"
#include "models/families/families.h"
#include "models/feed_forward.h"
#include "models/gated_delta.h"

namespace tickwise {
namespace {

constexpr std::string_view kQwen35Defaults = R"({"max_position_embeddings": 32768, "head_dim": 256,
    "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
    "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32})";

std::vector<bool> read_recurrent_layers(const Checkpoint& checkpoint, int layers) {
  const Fields settings = checkpoint.settings();
  const auto listed = checkpoint.is_gguf() ? read_layer_flags(settings, "attention.recurrent_layers", layers)
                                           : read_layer_types(settings, layers, "linear_attention");
  if (listed) return *listed;
  const int interval = settings.integer("full_attention_interval", 1, INT_MAX).value_or(4);
  std::vector<bool> recurrent(layers);
  for (int layer = 0; layer < layers; ++layer) recurrent[layer] = (layer + 1) % interval != 0;
  return recurrent;
}

// They guess further tokens, and the model's own logits do not depend on them. GGUF counts them as its last layers.
void skip_prediction_layers(Checkpoint& checkpoint, ModelConfig& config) {
  Weights& weights = checkpoint.weights();
  for (const char* module : {"mtp", "model.mtp"}) weights.skip({module, module});
  const int count = checkpoint.settings().integer("nextn_predict_layers", 0, config.layer_count() - 1).value_or(0);
  for (int skipped = 0; skipped < count; ++skipped) {
    config.layers.pop_back();
    weights.skip({"mtp", fmt::format("blk.{}", config.layer_count())});
  }
}

// Every token also goes through a shared expert, whose output a gate of one value scales.
void add_mixture(Decoder& decoder, int layer, const Mixture& mixture, const Norm& norm) {
  const int width = decoder.config().width;
  const Slot shared = decoder.scratch_slot("shared expert", width);
  const Slot gate = decoder.scratch_slot("shared expert's gate", 1);
  const Matrix gate_row =
      decoder.weights().matrix({"mlp.shared_expert_gate", "ffn_gate_inp_shexp", layer}, 1, width, Weights::Role::Exact);
  decoder.add(shared_expert(decoder, layer, {.norm = norm, .output = shared}));
  decoder.add(Project{Decoder::kResidual, norm, {{{gate_row}, gate}}});
  decoder.add(routed_experts(decoder, layer, mixture, {}, {.norm = norm}));
  decoder.add(Gate{shared, gate, Decoder::kResidual, true});
}

Model write_hybrid_layers(Checkpoint& checkpoint, ModelConfig config, bool has_experts) {
  if (config.activation.kind != Activation::Kind::Silu) refuse("hidden_act must be silu in this architecture");
  const std::vector<bool> recurrent = read_recurrent_layers(checkpoint, config.layer_count());
  if (std::count(recurrent.begin(), recurrent.begin() + config.layer_count(), false) == 0)
    refuse("a model without a full_attention layer is not supported");
  skip_prediction_layers(checkpoint, config);
  const GatedDelta delta = read_delta_sizes(checkpoint);
  Decoder decoder(checkpoint, config, {.norms_less_one = true});
  const Mixture mixture =
      has_experts ? read_mixture(decoder, "num_experts_per_tok", "moe_intermediate_size") : Mixture{};
  // RoPE has sections for time, height and width. Text has the same position in all three.
  const int rope = decoder.add_rope(config.layers[0].kv.head_size, {.may_be_partial = true});
  decoder.embed();
  for (int layer = 0; layer < config.layer_count(); ++layer) {
    Wiring wiring{.norm = attention_norm(decoder, layer)};
    if (recurrent[layer]) {
      add_gated_delta(decoder, layer, delta, std::move(wiring));
    } else {
      const bool bias = has_attention_bias(checkpoint, layer);
      add_attention(decoder, layer,
                    {.rope = rope, .input_bias = bias, .output_bias = bias, .head_norms = true, .output_gate = true},
                    std::move(wiring));
    }
    const Norm norm = decoder.norm({"post_attention_layernorm", "post_attention_norm", layer});
    if (has_experts) {
      add_mixture(decoder, layer, mixture, norm);
    } else {
      decoder.add(gated_mlp(decoder, layer, {.norm = norm}));
    }
  }
  return decoder.finish();
}

}  // namespace

// Qwen3.5: most layers are recurrent. The others have Qwen3's attention, with partial RoPE and a gate on its output.
Model build_qwen35(Checkpoint& checkpoint) {
  checkpoint.enter_language_model();
  checkpoint.assume(kQwen35Defaults);
  checkpoint.assume(R"({"num_key_value_heads": 4})");
  return write_hybrid_layers(checkpoint, read_config(checkpoint), false);
}

Model build_qwen35_moe(Checkpoint& checkpoint) {
  checkpoint.enter_language_model();
  checkpoint.assume(kQwen35Defaults);
  checkpoint.assume(R"({"num_key_value_heads": 2, "num_experts": 256, "num_experts_per_tok": 8,
                        "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512})");
  // The files give no plain MLP's width. The shared expert's takes its place.
  ModelConfig config = read_config(checkpoint, {.mlp_ratio = 1});
  const int shared_width = checkpoint.settings().required_integer(
      checkpoint.key("shared_expert_intermediate_size", "expert_shared_feed_forward_length"), 1, kMaxWidth);
  for (ModelConfig::Layer& layer : config.layers) layer.mlp_width = shared_width;
  return write_hybrid_layers(checkpoint, std::move(config), true);
}

}  // namespace tickwise
