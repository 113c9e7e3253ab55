#include <cmath>
#include <numbers>

#include "base/error.h"
#include "models/families/families.h"
#include "models/families/gemma.h"
#include "models/families/gemma4_config.h"
#include "models/feed_forward.h"

namespace tickwise {
namespace {

// Fills a slot with `size` values for each layer: a second embedding of the token, plus a projection of the first.
Slot add_per_layer_inputs(Decoder& decoder, int size) {
  const Checkpoint& checkpoint = decoder.checkpoint();
  const int width = decoder.config().width;
  const int all = decoder.config().layer_count() * size;
  const WeightName name = checkpoint.body_name("embed_tokens_per_layer", "per_layer_token_embd");
  // llama.cpp's converter cuts the padding off the first embedding only.
  const std::int64_t rows = decoder.weights().rows_of(name);
  if (rows < decoder.vocabulary() || rows > kMaxVocabulary) {
    refuse("the per-layer embedding has {} rows for a vocabulary of {} tokens", rows, decoder.vocabulary());
  }
  const Matrix table = decoder.weights().matrix(name, static_cast<int>(rows), all, Weights::Role::Vocabulary);
  const Slot inputs = decoder.add_lasting_slot(all);
  decoder.add(Embed{table.slice(0, decoder.vocabulary()), inputs, static_cast<float>(std::sqrt(size))});

  const Slot projected = decoder.scratch_slot("projected embedding", all);
  Linear project =
      decoder.linear(checkpoint.body_name("per_layer_model_projection", "per_layer_model_proj"), all, width);
  decoder.add(Project{Decoder::kResidual, std::nullopt, {{std::move(project), projected}}});
  Norm norm = decoder.norm(checkpoint.body_name("per_layer_projection_norm", "per_layer_proj_norm"), size);
  norm.epsilon *= static_cast<float>(width);  // The same as dividing the norm's input by sqrt(width).
  decoder.add(Normalize{projected, std::move(norm), inputs, true, 1 / std::numbers::sqrt2_v<float>});
  return inputs;
}

// A third part of the layer: a narrow MLP whose up values are the layer's own input.
void add_per_layer_mlp(Decoder& decoder, int layer, Slot inputs, int size, float scale) {
  const ModelConfig& config = decoder.config();
  const Slot branch = branch_slot(decoder);
  decoder.add(Mlp{.input = Decoder::kResidual,
                  .gate = decoder.linear({"per_layer_input_gate", "inp_gate", layer}, size, config.width),
                  .up = Columns{inputs, layer * size},
                  .activation = config.activation,
                  .down = decoder.linear({"per_layer_projection", "proj", layer}, config.width, size),
                  .output = branch});
  decoder.add(Normalize{branch, decoder.norm({"post_per_layer_input_norm", "post_norm", layer}), Decoder::kResidual,
                        true, scale});
}

// The experts work beside the MLP. The branch becomes the sum of both outputs, each through its own norm.
void add_experts(Decoder& decoder, int layer, const Mixture& mixture) {
  const int width = decoder.config().width;
  const Slot branch = branch_slot(decoder);
  const Slot mixed = decoder.scratch_slot("experts", width);
  decoder.add(Normalize{branch, decoder.norm({"post_feedforward_layernorm_1", "post_ffw_norm_1", layer}), branch});
  Experts experts =
      routed_experts(decoder, layer, mixture, {.router = "router.proj", .experts = "experts"},
                     {.norm = decoder.norm({"pre_feedforward_layernorm_2", "pre_ffw_norm_2", layer}), .output = mixed});
  experts.router_norm = decoder.norm({"router.scale", "ffn_gate_inp.scale", layer});
  for (float& weight : experts.router_norm->weight) weight /= std::sqrt(static_cast<float>(width));
  experts.scales = decoder.weights().vector({"router.per_expert_scale", "ffn_down_exps.scale", layer}, mixture.experts);
  decoder.add(std::move(experts));
  decoder.add(Normalize{mixed, decoder.norm({"post_feedforward_layernorm_2", "post_ffw_norm_2", layer}), branch, true});
}

float read_layer_scale(Weights& weights, int layer) {
  const WeightName name{"layer_scalar", "layer_output_scale", layer};
  return weights.has_weight(name) ? weights.vector(name, 1)[0] : 1;
}

// What the full layers have in common, or the sliding ones.
struct LayerKind {
  RopeStyle::Layers layers;
  std::optional<int> rope;
  std::optional<int> last_state;
};

void add_gemma4_attention(Decoder& decoder, int layer, const Gemma4Config& config, LayerKind& kind) {
  if (!kind.rope) kind.rope = decoder.add_rope(config.model.layers[layer].kv.head_size, {.layers = kind.layers});
  kind.last_state = add_sandwiched_attention(
      decoder, layer,
      {.rope = kind.rope,
       .scale = 1,
       .head_norms = true,
       .value_norm = true,
       .value_is_key = config.full_layers_share_key_and_value && kind.layers == RopeStyle::Layers::Full,
       .shared_state = layer >= config.first_shared_layer ? kind.last_state : std::nullopt});
}

}  // namespace

// Gemma 4: full layers have larger heads than sliding ones, and the last layers may read earlier ones' keys and values.
// The small models have an embedding for each layer, and one large one has experts.
Model build_gemma4(Checkpoint& checkpoint) {
  checkpoint.enter_language_model();
  const Gemma4Config config = read_gemma4_config(checkpoint);
  Decoder decoder(checkpoint, config.model);
  const Mixture mixture =
      config.has_experts ? read_mixture(decoder, "top_k_experts", "moe_intermediate_size") : Mixture{};
  embed_scaled(decoder);
  std::optional<Slot> inputs;
  if (config.per_layer_width > 0) inputs = add_per_layer_inputs(decoder, config.per_layer_width);
  LayerKind full{RopeStyle::Layers::Full};
  LayerKind sliding{RopeStyle::Layers::Sliding};
  for (int layer = 0; layer < config.model.layer_count(); ++layer) {
    add_gemma4_attention(decoder, layer, config, config.model.layers[layer].kv.window > 0 ? sliding : full);
    add_gemma_mlp(decoder, layer);
    if (config.has_experts) add_experts(decoder, layer, mixture);
    // The scale is of the whole layer's output, so it goes to the last part.
    const float scale = read_layer_scale(decoder.weights(), layer);
    close_gemma_mlp(decoder, layer, inputs ? 1 : scale);
    if (inputs) add_per_layer_mlp(decoder, layer, *inputs, config.per_layer_width, scale);
  }
  return decoder.finish({.softcap = read_softcap(checkpoint, "final_logit_softcapping")});
}

// The variant without vision and audio encoders. Its language model differs only in its defaults.
Model build_gemma4_unified(Checkpoint& checkpoint) {
  checkpoint.enter_language_model();
  checkpoint.assume(R"({"max_position_embeddings": 262144, "sliding_window": 1024, "hidden_size_per_layer_input": 0})");
  return build_gemma4(checkpoint);
}

}  // namespace tickwise
