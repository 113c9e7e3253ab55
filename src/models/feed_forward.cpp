#include "models/feed_forward.h"

#include <climits>

#include "base/error.h"

namespace tickwise {
namespace {

// Each expert costs the loader far more than the few bytes that it may take in a file.
constexpr int kMaxExperts = 1024;
constexpr int kMaxExpertsOfAllLayers = 1 << 16;

Mlp wire(const Decoder& decoder, Linear gate, decltype(Mlp::up) up, Linear down, Wiring wiring) {
  return {.input = wiring.input,
          .norm = std::move(wiring.norm),
          .gate = std::move(gate),
          .up = std::move(up),
          .activation = decoder.config().activation,
          .down = std::move(down),
          .output = wiring.output,
          .accumulate = wiring.accumulates()};
}

Linear down_projection(Decoder& decoder, int layer, const std::string& module = "mlp.down_proj", bool bias = false) {
  const ModelConfig& config = decoder.config();
  return decoder.linear({module, "ffn_down", layer}, config.width, config.layers[layer].mlp_width, bias);
}

Mlp named_gated_mlp(Decoder& decoder, int layer, std::string_view module, std::string_view gguf_ending, Wiring wiring) {
  const auto linear = [&](std::string_view part, int rows, int columns) {
    return decoder.linear({fmt::format("{}.{}_proj", module, part), fmt::format("ffn_{}{}", part, gguf_ending), layer},
                          rows, columns);
  };
  const int width = decoder.config().width;
  const int hidden = decoder.config().layers[layer].mlp_width;
  Linear gate = linear("gate", hidden, width);
  Linear up = linear("up", hidden, width);
  return wire(decoder, std::move(gate), std::move(up), linear("down", width, hidden), std::move(wiring));
}

void refuse_other_routers(const Fields& settings) {
  constexpr int kSoftmax = 1;
  if (settings.integer("expert_gating_func", 0, INT_MAX).value_or(kSoftmax) > kSoftmax) {
    refuse("{} is not supported: experts are weighted by a softmax", settings.name("expert_gating_func"));
  }
  // 0 also stands for no scaling.
  if (const double scale = settings.number("expert_weights_scale", 0, INT_MAX).value_or(1); scale != 0 && scale != 1) {
    refuse("{} is not supported", settings.name("expert_weights_scale"));
  }
}

// GGUF files from before stacked experts number them last.
WeightName single_expert_name(const MixtureNames& names, const std::string& module, std::string_view gguf, int expert,
                              int layer) {
  return {fmt::format("{}.{}.{}", names.experts, expert, module), fmt::format("{}.{}", gguf, expert), layer};
}

std::vector<Experts::Expert> load_single_experts(Decoder& decoder, int layer, const Mixture& mixture,
                                                 const MixtureNames& names) {
  const int width = decoder.config().width;
  std::vector<Experts::Expert> experts(mixture.experts);
  for (int id = 0; id < mixture.experts; ++id) {
    experts[id] = {
        decoder.linear(single_expert_name(names, names.gate, "ffn_gate", id, layer), mixture.expert_width, width),
        decoder.linear(single_expert_name(names, names.up, "ffn_up", id, layer), mixture.expert_width, width),
        decoder.linear(single_expert_name(names, names.down, "ffn_down", id, layer), width, mixture.expert_width)};
  }
  return experts;
}

}  // namespace

Norm feed_forward_norm(Decoder& decoder, int layer) {
  return decoder.norm({"post_attention_layernorm", "ffn_norm", layer});
}

Mlp gated_mlp(Decoder& decoder, int layer, Wiring wiring) {
  return named_gated_mlp(decoder, layer, "mlp", "", std::move(wiring));
}

Mlp shared_expert(Decoder& decoder, int layer, Wiring wiring) {
  return named_gated_mlp(decoder, layer, "mlp.shared_expert", "_shexp", std::move(wiring));
}

Mlp fused_gated_mlp(Decoder& decoder, int layer, Wiring wiring) {
  const int hidden = decoder.config().layers[layer].mlp_width;
  std::vector<Linear> halves =
      decoder.fused_linears({"mlp.gate_up_proj", "ffn_up", layer}, {hidden, hidden}, decoder.config().width);
  return wire(decoder, std::move(halves[0]), std::move(halves[1]), down_projection(decoder, layer), std::move(wiring));
}

Mlp plain_mlp(Decoder& decoder, int layer, const std::string& first_module, const std::string& second_module,
              Wiring wiring) {
  const ModelConfig& config = decoder.config();
  Linear first = decoder.linear({first_module, "ffn_up", layer}, config.layers[layer].mlp_width, config.width, true);
  return wire(decoder, std::move(first), {}, down_projection(decoder, layer, second_module, true), std::move(wiring));
}

Mixture read_mixture(const Decoder& decoder, std::string_view active_key, std::string_view width_key) {
  const Checkpoint& checkpoint = decoder.checkpoint();
  const Fields settings = checkpoint.settings();
  if (checkpoint.is_gguf()) refuse_other_routers(settings);
  // transformers reads both spellings.
  const std::string_view count_key = checkpoint.key(
      settings.find("num_local_experts") != nullptr ? "num_local_experts" : "num_experts", "expert_count");
  const int most = std::min(kMaxExperts, kMaxExpertsOfAllLayers / decoder.config().layer_count());
  const int experts = settings.required_integer(count_key, 1, most);
  const int active = settings.required_integer(checkpoint.key(active_key, "expert_used_count"), 1, experts);
  const int width = settings.integer(checkpoint.key(width_key, "expert_feed_forward_length"), 1, kMaxWidth)
                        .value_or(decoder.config().layers[0].mlp_width);
  return {experts, active, width};
}

std::vector<Experts::Expert> load_experts(Decoder& decoder, int layer, const Mixture& mixture,
                                          const MixtureNames& names) {
  Weights& weights = decoder.weights();
  if (weights.has_weight(single_expert_name(names, names.gate, "ffn_gate", 0, layer))) {
    return load_single_experts(decoder, layer, mixture, names);
  }
  const int width = decoder.config().width;
  const int hidden = mixture.expert_width;
  const auto stacked = [&](const WeightName& name, int rows, int columns) {
    return weights.stacked_matrices(name, mixture.experts, rows, columns);
  };
  const WeightName fused{names.experts + ".gate_up_proj", "ffn_gate_up_exps", layer};
  std::vector<Matrix> gates;
  std::vector<Matrix> ups;
  if (decoder.checkpoint().is_gguf() && !weights.has_weight(fused)) {
    gates = stacked({"", "ffn_gate_exps", layer}, hidden, width);
    ups = stacked({"", "ffn_up_exps", layer}, hidden, width);
  } else {
    for (const Matrix& both : stacked(fused, 2 * hidden, width)) {
      gates.push_back(both.slice(0, hidden));
      ups.push_back(both.slice(hidden, hidden));
    }
  }
  const std::vector<Matrix> downs = stacked({names.experts + ".down_proj", "ffn_down_exps", layer}, width, hidden);
  std::vector<Experts::Expert> experts(mixture.experts);
  for (int id = 0; id < mixture.experts; ++id) experts[id] = {{gates[id]}, {ups[id]}, {downs[id]}};
  return experts;
}

Experts route(Decoder& decoder, int layer, const Mixture& mixture, const MixtureNames& names,
              std::vector<Experts::Expert> experts, Wiring wiring) {
  const ModelConfig& config = decoder.config();
  const WeightName router{names.router, "ffn_gate_inp", layer};
  return {.input = wiring.input,
          .norm = std::move(*wiring.norm),
          .router = {decoder.weights().matrix(router, mixture.experts, config.width, Weights::Role::Exact)},
          .active = mixture.active,
          .experts = std::move(experts),
          .activation = config.activation,
          .output = wiring.output,
          .accumulate = wiring.accumulates()};
}

}  // namespace tickwise
