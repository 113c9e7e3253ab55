#include "models/gated_delta.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace tickwise {
namespace {

constexpr int kMaxTaps = 8;
constexpr int kMaxDeltaHeadSize = 256;
constexpr int kDeltaHeadSizeStep = 16;

// The query, key and value; the gate; the strength; the decay. llama.cpp's converter may join each pair.
std::vector<Linear> delta_input_linears(Decoder& decoder, int layer, const GatedDelta& sizes) {
  Weights& weights = decoder.weights();
  const int width = decoder.config().width;
  std::vector<Linear> linears;
  const auto add_pair = [&](const char* joined, const WeightName& first, int first_rows, const WeightName& second,
                            int second_rows, Weights::Role role) {
    if (const WeightName name{"", joined, layer}; decoder.checkpoint().is_gguf() && weights.has_weight(name)) {
      const Matrix both = weights.matrix(name, first_rows + second_rows, width, role);
      linears.insert(linears.end(), {{both.slice(0, first_rows)}, {both.slice(first_rows, second_rows)}});
    } else {
      linears.push_back({weights.matrix(first, first_rows, width, role)});
      linears.push_back({weights.matrix(second, second_rows, width, role)});
    }
  };
  add_pair("attn_qkv_gate", {"linear_attn.in_proj_qkv", "attn_qkv", layer}, sizes.channels(),
           {"linear_attn.in_proj_z", "attn_gate", layer}, sizes.value_heads * sizes.value_size, Weights::Role::Layer);
  // These two are tiny, and their errors build up in the state.
  add_pair("ssm_beta_alpha", {"linear_attn.in_proj_b", "ssm_beta", layer}, sizes.value_heads,
           {"linear_attn.in_proj_a", "ssm_alpha", layer}, sizes.value_heads, Weights::Role::Exact);
  return linears;
}

// Safetensors hold log(-rate), and GGUF the rate.
std::vector<float> read_decay_rates(Decoder& decoder, int layer, int heads) {
  std::vector<float> rates = decoder.weights().vector({"linear_attn.A_log", "ssm_a", layer}, heads);
  if (!decoder.checkpoint().is_gguf()) {
    for (float& rate : rates) rate = -std::exp(rate);
  }
  if (std::ranges::any_of(rates, [](float rate) { return rate > 0 || std::isinf(rate); })) {
    refuse("layer {} has a decay rate that is positive or infinite", layer);
  }
  return rates;
}

}  // namespace

GatedDelta read_delta_sizes(const Checkpoint& checkpoint) {
  const Fields settings = checkpoint.settings();
  const std::string_view key_heads = checkpoint.key("linear_num_key_heads", "ssm.group_count");
  const std::string_view value_heads = checkpoint.key("linear_num_value_heads", "ssm.time_step_rank");
  GatedDelta sizes{
      .key_heads = settings.required_integer(key_heads, 1, kMaxHeads),
      .value_heads = settings.required_integer(value_heads, 1, kMaxHeads),
      .key_size = settings.required_integer(checkpoint.key("linear_key_head_dim", "ssm.state_size"), 1, kMaxWidth),
      .value_size = settings.required_integer(checkpoint.key("linear_value_head_dim", "ssm.inner_size"), 1, kMaxWidth),
      // The converter reorders the value heads, and a quantised output matrix could not be put back.
      .sharing = checkpoint.is_gguf() ? GatedDelta::Sharing::Tiled : GatedDelta::Sharing::Grouped,
      .taps = settings.required_integer(checkpoint.key("linear_conv_kernel_dim", "ssm.conv_kernel"), 1, kMaxTaps)};
  check_multiple(settings.name(value_heads), sizes.value_heads, settings.name(key_heads), sizes.key_heads);
  if (checkpoint.is_gguf()) {  // It gives the size of all value heads together.
    check_multiple(settings.name("ssm.inner_size"), sizes.value_size, settings.name(value_heads), sizes.value_heads);
    sizes.value_size /= sizes.value_heads;
  }
  for (const int size : {sizes.key_size, sizes.value_size}) {
    if (size % kDeltaHeadSizeStep != 0 || size > kMaxDeltaHeadSize) {
      refuse("a recurrent head size of {} is not supported: it must be a multiple of {}, at most {}", size,
             kDeltaHeadSizeStep, kMaxDeltaHeadSize);
    }
  }
  return sizes;
}

void add_gated_delta(Decoder& decoder, int layer, const GatedDelta& sizes, Wiring wiring) {
  constexpr std::pair<const char*, Slot GatedDelta::*> kInputs[] = {{"delta input", &GatedDelta::input},
                                                                    {"delta gate", &GatedDelta::gate},
                                                                    {"strength", &GatedDelta::strength},
                                                                    {"decay", &GatedDelta::decay}};
  Weights& weights = decoder.weights();
  GatedDelta delta = sizes;
  Project inputs{wiring.input, std::move(wiring.norm)};
  for (Linear& linear : delta_input_linears(decoder, layer, sizes)) {
    const auto& [use, slot] = kInputs[inputs.targets.size()];
    delta.*slot = decoder.scratch_slot(use, linear.weight.rows());
    inputs.targets.push_back({std::move(linear), delta.*slot});
  }
  const int values = decoder.width_of(delta.gate);
  const Slot mixed = decoder.scratch_slot("attended", values);
  delta.output = mixed;
  delta.convolution = weights.table({"linear_attn.conv1d", "ssm_conv1d", layer}, sizes.channels(), sizes.taps);
  delta.decay_rate = read_decay_rates(decoder, layer, sizes.value_heads);
  delta.decay_bias = weights.bias({"linear_attn.dt", "ssm_dt", layer}, sizes.value_heads);
  // Unlike the model's other norms, this one is stored as it is.
  delta.norm = {weights.vector({"linear_attn.norm", "ssm_norm", layer}, sizes.value_size),
                decoder.config().norm_epsilon};
  Linear output = decoder.linear({"linear_attn.out_proj", "ssm_out", layer}, decoder.config().width, values);
  decoder.add(std::move(inputs));
  decoder.add(std::move(delta));
  decoder.add(Project{mixed, std::nullopt, {{std::move(output), wiring.output, wiring.accumulates()}}});
}

}  // namespace tickwise
