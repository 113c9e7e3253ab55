#include "models/attention.h"

#include <cmath>

namespace tickwise {
namespace {

enum Input { kQuery, kKey, kValue, kInputs };

WeightName input_name(int input, int layer) {
  constexpr const char* kLetters[] = {"q", "k", "v"};
  return {fmt::format("self_attn.{}_proj", kLetters[input]), fmt::format("attn_{}", kLetters[input]), layer};
}

// The first `count` of query, key and value. llama.cpp's converter can fuse them in any family.
std::vector<Linear> input_linears(Decoder& decoder, int layer, const AttentionStyle& style, int count) {
  const ModelConfig& config = decoder.config();
  const KvState& kv = config.layers[layer].kv;
  const std::vector<int> rows{config.heads * kv.head_size, kv.kv_heads * kv.head_size, kv.kv_heads * kv.head_size};
  const WeightName fused{style.fused_module, "attn_qkv", layer};
  std::vector<Linear> linears;
  if (decoder.checkpoint().is_gguf() ? decoder.weights().has_weight(fused) : !style.fused_module.empty()) {
    linears = decoder.fused_linears(fused, rows, config.width, style.input_bias);
    linears.resize(count);
    return linears;
  }
  for (int input = 0; input < count; ++input) {
    linears.push_back(decoder.linear(input_name(input, layer), rows[input], config.width, style.input_bias));
  }
  return linears;
}

Project project_inputs(Decoder& decoder, int layer, const AttentionStyle& style, Wiring& wiring) {
  constexpr const char* kUses[] = {"query", "key", "value"};
  const int count = style.shared_state ? 1 : style.value_is_key ? 2 : kInputs;
  Project project{wiring.input, std::move(wiring.norm)};
  for (Linear& linear : input_linears(decoder, layer, style, count)) {
    const Slot slot = decoder.scratch_slot(kUses[project.targets.size()], linear.weight.rows());
    project.targets.push_back({std::move(linear), slot});
  }
  return project;
}

RopeAndCache rotate_and_cache(Decoder& decoder, int layer, const AttentionStyle& style, const Project& inputs) {
  const KvState& kv = decoder.config().layers[layer].kv;
  const WeightName key_norm{"self_attn.k_norm", "attn_k_norm", layer};
  RopeAndCache rotate{.query = inputs.targets[kQuery].output, .rope = style.rope};
  if (style.head_norms) rotate.query_norm = decoder.norm({"self_attn.q_norm", "attn_q_norm", layer}, kv.head_size);
  if (style.shared_state) {
    // Published files carry these though nothing reads them.
    for (const WeightName& name : {input_name(kKey, layer), input_name(kValue, layer), key_norm}) {
      decoder.weights().skip(name);
    }
    rotate.state = *style.shared_state;
    return rotate;
  }
  rotate.state = decoder.add_state(kv);
  rotate.write = RopeAndCache::Write{inputs.targets[kKey].output, inputs.targets.back().output};
  if (style.head_norms) rotate.write->key_norm = decoder.norm(key_norm, kv.head_size);
  if (style.value_norm) rotate.write->value_norm = Norm{.epsilon = decoder.config().norm_epsilon};
  return rotate;
}

}  // namespace

bool has_attention_bias(const Checkpoint& checkpoint) {
  if (!checkpoint.is_gguf()) return checkpoint.settings().flag("attention_bias").value_or(false);
  return checkpoint.weights().has_bias(input_name(kQuery, 0)) || checkpoint.weights().has_bias({"", "attn_qkv", 0});
}

Norm attention_norm(Decoder& decoder, int layer) {
  return decoder.norm({"input_layernorm", "attn_norm", layer});
}

int add_attention(Decoder& decoder, int layer, const AttentionStyle& style, Wiring wiring) {
  const ModelConfig& config = decoder.config();
  Project inputs = project_inputs(decoder, layer, style, wiring);
  RopeAndCache rotate = rotate_and_cache(decoder, layer, style, inputs);
  const int state = rotate.state;
  const int query_width = decoder.width_of(rotate.query);
  const Slot attended = decoder.scratch_slot("attended", query_width);
  const float scale = style.scale.value_or(static_cast<float>(1 / std::sqrt(config.layers[layer].kv.head_size)));
  Attention attend{rotate.query, attended, state, scale, style.softcap};
  if (style.sinks) attend.sinks = decoder.weights().vector({"self_attn.sinks", "attn_sinks", layer}, config.heads);
  Linear output =
      decoder.linear({style.output_module, "attn_output", layer}, config.width, query_width, style.output_bias);
  decoder.add(std::move(inputs));
  decoder.add(std::move(rotate));
  decoder.add(std::move(attend));
  decoder.add(Project{attended, std::nullopt, {{std::move(output), wiring.output, wiring.accumulates()}}});
  return state;
}

}  // namespace tickwise
