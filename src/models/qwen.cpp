#include <climits>

#include "models/decoder.h"
#include "models/families.h"

namespace tickwise {
namespace {

constexpr int kDefaultContext = 32'768;

// Despite its name, max_window_layers counts the first layers, which have no window. GGUF records none of this.
std::vector<int> qwen_windows(const ModelFiles& files, int layers) {
  const Fields settings = settings_of(files);
  if (!settings.flag("use_sliding_window").value_or(false)) return {};
  return read_windows(settings, layers, settings.integer("max_window_layers", 0, INT_MAX).value_or(28));
}

}  // namespace

// Qwen2 and 2.5: biases on query, key and value.
Model build_qwen2(const ModelFiles& files, Weights& weights) {
  const ModelConfig config = read_config(files, {.context = kDefaultContext});
  return build_decoder(files, config, {.input_bias = true, .windows = qwen_windows(files, config.layers)}, weights);
}

// Qwen3: each query and key head is normalised, and the head size does not follow from the width.
Model build_qwen3(const ModelFiles& files, Weights& weights) {
  const ModelConfig config = read_config(files, {.context = kDefaultContext, .head_size = 128});
  const bool bias = has_attention_bias(files, weights);
  return build_decoder(
      files, config,
      {.input_bias = bias, .output_bias = bias, .head_norms = true, .windows = qwen_windows(files, config.layers)},
      weights);
}

}  // namespace tickwise
