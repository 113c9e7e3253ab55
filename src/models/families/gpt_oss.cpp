#include "models/attention.h"
#include "models/families/families.h"
#include "models/feed_forward.h"

namespace tickwise {
namespace {

constexpr std::string_view kJsonDefaults = R"({
    "num_hidden_layers": 36, "hidden_size": 2880, "intermediate_size": 2880, "num_attention_heads": 64,
    "num_key_value_heads": 8, "head_dim": 64, "sliding_window": 128, "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5, "attention_bias": true, "num_experts": 128, "num_experts_per_tok": 4, "rope_theta": 150000,
    "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}
})";
// The published models do not round YaRN's range, and their first GGUF files had no key to say so.
constexpr std::string_view kGgufDefaults = R"({"attention.sliding_window": 128, "rope.scaling.yarn_truncate": false})";

Activation read_swiglu(const Fields& settings) {
  return {Activation::Kind::ClampedSwiglu,
          static_cast<float>(settings.number("swiglu_alpha", 1e-3, 1e3).value_or(1.702)),
          static_cast<float>(settings.number("swiglu_limit", 1e-3, 1e30).value_or(7))};
}

Linear every_second_row(const Matrix& weight, const std::vector<float>& bias, int first) {
  Linear linear{weight.slice(first, weight.rows() / 2, 2)};
  for (int row = first; row < weight.rows(); row += 2) linear.bias.push_back(bias[row]);
  return linear;
}

// In safetensors, the rows of gate and up take turns in one tensor.
std::vector<Experts::Expert> load_interleaved_experts(Decoder& decoder, int layer, const Mixture& mixture) {
  constexpr auto kLying = Weights::Lying::ColumnsFirst;
  Weights& weights = decoder.weights();
  const int width = decoder.config().width;
  const auto [count, active, hidden] = mixture;
  const WeightName gate_up{"mlp.experts.gate_up_proj", "", layer};
  const std::vector<Matrix> fused = weights.stacked_matrices(gate_up, count, 2 * hidden, width, kLying);
  const auto fused_biases = weights.stacked_biases(gate_up, count, 2 * hidden);
  const WeightName down{"mlp.experts.down_proj", "", layer};
  const std::vector<Matrix> downs = weights.stacked_matrices(down, count, width, hidden, kLying);
  const auto down_biases = weights.stacked_biases(down, count, width);
  std::vector<Experts::Expert> experts(count);
  for (int id = 0; id < count; ++id) {
    experts[id] = {every_second_row(fused[id], fused_biases[id], 0),
                   every_second_row(fused[id], fused_biases[id], 1),
                   {downs[id], down_biases[id]}};
  }
  return experts;
}

std::vector<Experts::Expert> load_gguf_experts(Decoder& decoder, int layer, const Mixture& mixture) {
  std::vector<Experts::Expert> experts = load_experts(decoder, layer, mixture);
  const auto add_biases = [&](Linear Experts::Expert::*part, const char* name) {
    auto biases =
        decoder.weights().stacked_biases({"", name, layer}, mixture.experts, (experts[0].*part).weight.rows());
    for (int id = 0; id < mixture.experts; ++id) (experts[id].*part).bias = std::move(biases[id]);
  };
  add_biases(&Experts::Expert::gate, "ffn_gate_exps");
  add_biases(&Experts::Expert::up, "ffn_up_exps");
  add_biases(&Experts::Expert::down, "ffn_down_exps");
  return experts;
}

}  // namespace

// gpt-oss: attention sinks, a window in every other layer, and experts with biases and a clamped activation.
Model build_gpt_oss(Checkpoint& checkpoint) {
  checkpoint.assume(kJsonDefaults, kGgufDefaults);
  ModelConfig config = read_config(checkpoint);
  config.activation = read_swiglu(checkpoint.settings());
  slide_some_layers(checkpoint, config, {.period = 2});
  Decoder decoder(checkpoint, config);
  const Mixture mixture = read_mixture(decoder, "num_experts_per_tok", "intermediate_size");
  const MixtureNames names{.router = "mlp.router"};
  const bool bias = has_attention_bias(checkpoint);
  const AttentionStyle attention{
      .rope = decoder.add_rope(config.layers[0].kv.head_size), .input_bias = bias, .output_bias = bias, .sinks = true};
  const auto load = checkpoint.is_gguf() ? load_gguf_experts : load_interleaved_experts;
  decoder.embed();
  for (int layer = 0; layer < config.layer_count(); ++layer) {
    add_attention(decoder, layer, attention, {.norm = attention_norm(decoder, layer)});
    Experts experts = route(decoder, layer, mixture, names, load(decoder, layer, mixture),
                            {.norm = decoder.norm({"post_attention_layernorm", "post_attention_norm", layer})});
    experts.router.bias = decoder.weights().bias({names.router, "ffn_gate_inp", layer}, mixture.experts);
    decoder.add(std::move(experts));
  }
  return decoder.finish();
}

}  // namespace tickwise
