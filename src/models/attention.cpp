#include "models/attention.h"

#include <cmath>

namespace tickwise {
namespace {

enum Input { kQuery, kKey, kValue, kInputs };

WeightName input_name(const AttentionStyle& style, int input, int layer) {
  constexpr const char* kLetters[] = {"q", "k", "v"};
  return {style.input_modules.at(input), fmt::format("attn_{}", kLetters[input]), layer};
}

// The first `count` of query, key and value. llama.cpp's converter can fuse them in any family.
std::vector<Linear> input_linears(Decoder& decoder, int layer, const AttentionStyle& style, int count) {
  const ModelConfig& config = decoder.config();
  const KvState& kv = config.layers[layer].kv;
  const std::vector<int> rows{(style.output_gate ? 2 : 1) * config.heads * kv.head_size, kv.kv_heads * kv.head_size,
                              kv.kv_heads * kv.head_size};
  const WeightName fused{style.fused_module, "attn_qkv", layer};
  std::vector<Linear> linears;
  if (decoder.checkpoint().is_gguf() ? decoder.weights().has_weight(fused) : !style.fused_module.empty()) {
    linears = decoder.fused_linears(fused, rows, config.width, style.input_bias);
    linears.resize(count);
    return linears;
  }
  for (int input = 0; input < count; ++input) {
    linears.push_back(decoder.linear(input_name(style, input, layer), rows[input], config.width, style.input_bias));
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
    for (const WeightName& name : {input_name(style, kKey, layer), input_name(style, kValue, layer), key_norm}) {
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

float scale_of(const AttentionStyle& style, int head_size) {
  return style.scale.value_or(static_cast<float>(1 / std::sqrt(head_size)));
}

// Into the query and its gate.
Deinterleave split_gate(Decoder& decoder, Slot both, int head_size) {
  const int width = decoder.width_of(both) / 2;
  const Slot gate = decoder.scratch_slot("attention gate", width);
  decoder.make_lasting(gate);
  return {both, head_size, decoder.scratch_slot("query", width), gate};
}

void project_output(Decoder& decoder, int layer, const AttentionStyle& style, Slot attended, const Wiring& wiring) {
  Linear output = decoder.linear({style.output_module, "attn_output", layer}, decoder.config().width,
                                 decoder.width_of(attended), style.output_bias);
  decoder.add(Project{attended, std::nullopt, {{std::move(output), wiring.output, wiring.accumulates()}}});
}

}  // namespace

bool has_attention_bias(const Checkpoint& checkpoint, int layer) {
  if (!checkpoint.is_gguf()) return checkpoint.settings().flag("attention_bias").value_or(false);
  return checkpoint.weights().has_bias(input_name({}, kQuery, layer)) ||
         checkpoint.weights().has_bias({"", "attn_qkv", layer});
}

Norm attention_norm(Decoder& decoder, int layer) {
  return decoder.norm({"input_layernorm", "attn_norm", layer});
}

int add_attention(Decoder& decoder, int layer, const AttentionStyle& style, Wiring wiring) {
  const ModelConfig& config = decoder.config();
  const int head_size = config.layers[layer].kv.head_size;
  Project inputs = project_inputs(decoder, layer, style, wiring);
  RopeAndCache rotate = rotate_and_cache(decoder, layer, style, inputs);
  decoder.add(std::move(inputs));
  std::optional<Slot> gate;
  if (style.output_gate) {
    const Deinterleave split = split_gate(decoder, rotate.query, head_size);
    rotate.query = split.even;
    gate = split.odd;
    decoder.add(split);
  }
  const int state = rotate.state;
  const Slot attended = decoder.scratch_slot("attended", decoder.width_of(rotate.query));
  Attention attend{rotate.query, attended, state, scale_of(style, head_size), style.softcap};
  if (style.sinks) attend.sinks = decoder.weights().vector({"self_attn.sinks", "attn_sinks", layer}, config.heads);
  decoder.add(std::move(rotate));
  decoder.add(std::move(attend));
  if (gate) decoder.add(Gate{attended, *gate, attended});
  project_output(decoder, layer, style, attended, wiring);
  return state;
}

void add_encoder_attention(Decoder& decoder, int layer, const AttentionStyle& style) {
  const int head_size = decoder.config().layers[layer].kv.head_size;
  Wiring wiring;
  Project inputs = project_inputs(decoder, layer, style, wiring);
  const auto slot = [&](Input input) { return inputs.targets[input].output; };
  const Slot attended = decoder.scratch_slot("attended", decoder.width_of(slot(kQuery)));
  const BidirectionalAttention attend{slot(kQuery), slot(kKey), slot(kValue),
                                      attended,     head_size,  scale_of(style, head_size)};
  decoder.add(std::move(inputs));
  decoder.add(attend);
  project_output(decoder, layer, style, attended, wiring);
}

}  // namespace tickwise
