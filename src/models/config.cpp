#include "models/config.h"

#include <climits>

#include "base/error.h"

namespace tickwise {
namespace {

// Several times the largest published model's, and small enough that no product of two overflows an index.
constexpr int kMaxLayers = 1024;
constexpr int kMaxHeads = 1024;
constexpr int kMaxWidth = 1 << 18;
constexpr int kMaxHeadSize = 512;
constexpr int kHeadSizeStep = 16;

// Both are transformers' defaults for every family here.
constexpr double kDefaultEpsilon = 1e-6;
constexpr int kDefaultWindow = 4096;

struct Keys {
  std::string_view layers, width, mlp_width, heads, kv_heads, head_size, context, norm_epsilon;
};

constexpr Keys kJsonKeys{"num_hidden_layers",   "hidden_size", "intermediate_size",       "num_attention_heads",
                         "num_key_value_heads", "head_dim",    "max_position_embeddings", "rms_norm_eps"};
constexpr Keys kGgufKeys{"block_count",
                         "embedding_length",
                         "feed_forward_length",
                         "attention.head_count",
                         "attention.head_count_kv",
                         "attention.key_length",
                         "context_length",
                         "attention.layer_norm_rms_epsilon"};

void check_heads(const ModelConfig& config, const Fields& settings, const Keys& keys) {
  if (config.heads % config.kv_heads != 0) {
    refuse("{} ({}) must be a multiple of {} ({})", settings.name(keys.heads), config.heads,
           settings.name(keys.kv_heads), config.kv_heads);
  }
  if (config.head_size == 0 || config.head_size % kHeadSizeStep != 0 || config.head_size > kMaxHeadSize) {
    refuse("a head size of {} is not supported: it must be a multiple of {}, at most {}", config.head_size,
           kHeadSizeStep, kMaxHeadSize);
  }
}

void refuse_other_mlps(const Fields& settings) {
  if (const auto activation = settings.text("hidden_act").value_or("silu");
      activation != "silu" && activation != "swish") {
    refuse("hidden_act {} is not supported (supported: silu)", quote(activation));
  }
  if (settings.flag("mlp_bias").value_or(false)) refuse("mlp_bias is not supported");
  if (settings.integer("expert_count", 0, INT_MAX).value_or(0) > 0) {
    refuse("{} is set, and mixtures of experts are not supported", settings.name("expert_count"));
  }
}

}  // namespace

std::string architecture_of(const ModelFiles& files) {
  return std::string(
      Fields(files.metadata).required_text(files.format == ModelFormat::Gguf ? "general.architecture" : "model_type"));
}

Fields settings_of(const ModelFiles& files) {
  return Fields(files.metadata, files.format == ModelFormat::Gguf ? architecture_of(files) + "." : "");
}

ModelConfig read_config(const ModelFiles& files, const ConfigDefaults& defaults) {
  const bool gguf = files.format == ModelFormat::Gguf;
  const Keys& keys = gguf ? kGgufKeys : kJsonKeys;
  const Fields settings = settings_of(files);
  ModelConfig config;
  config.layers = settings.required_integer(keys.layers, 1, kMaxLayers);
  config.width = settings.required_integer(keys.width, 1, kMaxWidth);
  config.mlp_width = settings.required_integer(keys.mlp_width, 1, kMaxWidth);
  config.heads = settings.required_integer(keys.heads, 1, kMaxHeads);
  config.kv_heads = settings.integer(keys.kv_heads, 1, kMaxHeads).value_or(config.heads);
  const int usual_head_size = !gguf && defaults.head_size ? *defaults.head_size : config.width / config.heads;
  config.head_size = settings.integer(keys.head_size, 1, kMaxWidth).value_or(usual_head_size);
  config.context = std::min(settings.integer(keys.context, 1, INT_MAX).value_or(defaults.context), kMaxContext);
  config.vocabulary = settings.integer("vocab_size", 1, kMaxVocabulary);
  config.norm_epsilon = static_cast<float>(settings.number(keys.norm_epsilon, 1e-30, 1).value_or(kDefaultEpsilon));
  // GGUF has no such key: it leaves the output matrix out.
  config.may_tie_embeddings = settings.flag("tie_word_embeddings").value_or(gguf);
  check_heads(config, settings, keys);
  refuse_other_mlps(settings);
  return config;
}

std::vector<int> read_windows(const Fields& settings, int layers, int first_sliding) {
  const int unstated = settings.is_explicit_null("sliding_window") ? 0 : kDefaultWindow;
  const int window = std::min(settings.integer("sliding_window", 0, INT_MAX).value_or(unstated), kMaxContext);
  const auto types = settings.texts("layer_types");
  if (types && std::ssize(*types) != layers) refuse("layer_types has {} entries for {} layers", types->size(), layers);
  std::vector<int> windows(layers);
  for (int layer = 0; layer < layers; ++layer) {
    const bool sliding = types ? (*types)[layer] == "sliding_attention" : layer >= first_sliding;
    if (types && !sliding && (*types)[layer] != "full_attention") {
      refuse("layer type {} is not supported (supported: full_attention, sliding_attention)", quote((*types)[layer]));
    }
    windows[layer] = sliding ? window : 0;
  }
  return windows;
}

}  // namespace tickwise
