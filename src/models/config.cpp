#include "models/config.h"

#include <algorithm>
#include <climits>

#include "base/error.h"

namespace tickwise {
namespace {

constexpr int kMaxLayers = 1024;
constexpr int kMaxHeadSize = 512;
constexpr int kHeadSizeStep = 16;
constexpr double kDefaultEpsilon = 1e-6;
constexpr int kDefaultContext = 2048;

constexpr std::pair<std::string_view, Activation::Kind> kActivations[] = {
    {"silu", Activation::Kind::Silu},          {"swish", Activation::Kind::Silu},
    {"gelu", Activation::Kind::Gelu},          {"gelu_new", Activation::Kind::GeluTanh},
    {"gelu_fast", Activation::Kind::GeluTanh}, {"gelu_pytorch_tanh", Activation::Kind::GeluTanh},
};

ConfigKeys gguf_keys(Norm::Kind norm) {
  return {"block_count",
          "embedding_length",
          "feed_forward_length",
          "attention.head_count",
          "attention.head_count_kv",
          "attention.key_length",
          "context_length",
          norm == Norm::Kind::Rms ? "attention.layer_norm_rms_epsilon" : "attention.layer_norm_epsilon"};
}

void check_one_for_each_layer(const Fields& settings, std::string_view key, std::size_t entries, int layers) {
  if (std::cmp_not_equal(entries, layers)) {
    refuse("{} has {} entries for {} layers", settings.name(key), entries, layers);
  }
}

// GGUF may give a size for each layer.
std::vector<int> read_layer_sizes(const Checkpoint& checkpoint, std::string_view key, int layers, int highest,
                                  std::optional<int> usual) {
  const Fields settings = checkpoint.settings();
  const json::value* value = settings.find(key);
  std::vector<int> sizes;
  if (value == nullptr || !value->is_array() || !checkpoint.is_gguf()) {
    sizes.assign(layers, value == nullptr && usual ? *usual : settings.required_integer(key, 1, highest));
    return sizes;
  }
  check_one_for_each_layer(settings, key, value->get_array().size(), layers);
  for (const std::int64_t size : settings.required_counts(key)) {
    if (size < 1 || size > highest) refuse("{} must hold integers from 1 to {}", settings.name(key), highest);
    sizes.push_back(static_cast<int>(size));
  }
  return sizes;
}

Activation::Kind read_activation(const Fields& settings, std::string_view key, Activation::Kind usual) {
  const std::optional<std::string_view> wanted = settings.text(key);
  if (!wanted) return usual;
  std::string known;
  for (const auto& [name, kind] : kActivations) {
    if (name == *wanted) return kind;
    known.append(known.empty() ? "" : ", ").append(name);
  }
  refuse("{} {} is not supported (supported: {})", settings.name(key), quote(*wanted), known);
}

void refuse_other_decoders(const Checkpoint& checkpoint) {
  const Fields settings = checkpoint.settings();
  if (settings.flag("mlp_bias").value_or(false)) refuse("{} is not supported", settings.name("mlp_bias"));
  if (const auto causal = checkpoint.key("is_causal", "attention.causal"); !settings.flag(causal).value_or(true)) {
    refuse("{} is false, and only causal attention is supported", settings.name(causal));
  }
}

std::vector<bool> follow(SlidingPattern pattern, int layers) {
  std::vector<bool> sliding(layers);
  for (int layer = pattern.first; layer < layers; ++layer) {
    sliding[layer] = pattern.period == 0 || (layer + 1) % pattern.period != 0;
  }
  return sliding;
}

// The key holds a period, or a flag for each layer.
std::vector<bool> read_gguf_pattern(const Fields& settings, int layers, SlidingPattern pattern) {
  constexpr std::string_view kKey = "attention.sliding_window_pattern";
  const json::value* value = settings.find(kKey);
  if (value == nullptr || !value->is_array()) {
    pattern.period = settings.integer(kKey, 0, INT_MAX).value_or(pattern.period);
    return follow(pattern, layers);
  }
  return read_layer_flags(settings, kKey, layers).value();
}

}  // namespace

ModelConfig read_config(const Checkpoint& checkpoint, const ConfigStyle& style) {
  const ConfigKeys keys = checkpoint.is_gguf() ? gguf_keys(style.norm) : style.keys;
  const Fields settings = checkpoint.settings();
  if (style.causal) refuse_other_decoders(checkpoint);
  const int layers = settings.required_integer(keys.layers, 1, kMaxLayers);
  ModelConfig config{
      .width = settings.required_integer(keys.width, 1, kMaxWidth),
      .heads = settings.required_integer(keys.heads, 1, kMaxHeads),
      .context = std::min(settings.integer(keys.context, 1, INT_MAX).value_or(kDefaultContext), kMaxContext),
      .vocabulary = settings.integer("vocab_size", 1, kMaxVocabulary),
      .norm = style.norm,
      .norm_epsilon = static_cast<float>(settings.number(keys.norm_epsilon, 1e-30, 1).value_or(kDefaultEpsilon)),
      .activation = {read_activation(settings, keys.activation, style.activation)},
      // GGUF has no such key: it leaves the output matrix out.
      .may_tie_embeddings = settings.flag("tie_word_embeddings").value_or(checkpoint.is_gguf())};
  const int head_size = settings.integer(keys.head_size, 1, kMaxWidth).value_or(config.width / config.heads);
  const auto usual_mlp_width = style.mlp_ratio ? std::optional(*style.mlp_ratio * config.width) : std::nullopt;
  const std::vector<int> mlp_widths = read_layer_sizes(checkpoint, keys.mlp_width, layers, kMaxWidth, usual_mlp_width);
  const std::vector<int> kv_heads = read_layer_sizes(checkpoint, keys.kv_heads, layers, kMaxHeads, config.heads);
  for (int layer = 0; layer < layers; ++layer) {
    config.layers.push_back({{kv_heads[layer], head_size}, mlp_widths[layer]});
    check_heads(config.heads, config.layers.back().kv, settings.name(keys.heads), settings.name(keys.kv_heads));
  }
  return config;
}

void check_multiple(std::string_view name, int value, std::string_view divisor_name, int divisor) {
  if (value % divisor != 0) refuse("{} ({}) must be a multiple of {} ({})", name, value, divisor_name, divisor);
}

void check_heads(int heads, const KvState& kv, std::string_view heads_name, std::string_view kv_heads_name) {
  check_multiple(heads_name, heads, kv_heads_name, kv.kv_heads);
  if (kv.head_size == 0 || kv.head_size % kHeadSizeStep != 0 || kv.head_size > kMaxHeadSize) {
    refuse("a head size of {} is not supported: it must be a multiple of {}, at most {}", kv.head_size, kHeadSizeStep,
           kMaxHeadSize);
  }
}

std::optional<std::vector<bool>> read_layer_types(const Fields& settings, int layers, std::string_view type) {
  const auto types = settings.texts("layer_types");
  if (!types) return std::nullopt;
  check_one_for_each_layer(settings, "layer_types", types->size(), layers);
  std::vector<bool> marks;
  for (const std::string_view own : *types) {
    if (own != type && own != "full_attention") {
      refuse("layer type {} is not supported (supported: full_attention, {})", quote(own), type);
    }
    marks.push_back(own == type);
  }
  return marks;
}

std::optional<std::vector<bool>> read_layer_flags(const Fields& settings, std::string_view key, int layers) {
  const json::value* value = settings.find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_array() || !std::ranges::all_of(value->get_array(), &json::value::is_bool)) {
    refuse("{} must hold only true and false", settings.name(key));
  }
  check_one_for_each_layer(settings, key, value->get_array().size(), layers);
  std::vector<bool> flags;
  for (const json::value& flag : value->get_array()) flags.push_back(flag.get_bool());
  return flags;
}

int read_window(const Checkpoint& checkpoint) {
  const std::string_view key = checkpoint.key("sliding_window", "attention.sliding_window");
  return std::min(checkpoint.settings().integer(key, 0, INT_MAX).value_or(0), kMaxContext);
}

void slide_all_layers(const Checkpoint& checkpoint, ModelConfig& config) {
  const int window = read_window(checkpoint);
  for (ModelConfig::Layer& layer : config.layers) layer.kv.window = window;
}

void slide_some_layers(const Checkpoint& checkpoint, ModelConfig& config, SlidingPattern pattern) {
  const Fields settings = checkpoint.settings();
  const int layers = config.layer_count();
  const int window = read_window(checkpoint);
  const std::vector<bool> sliding =
      checkpoint.is_gguf() ? read_gguf_pattern(settings, layers, pattern)
                           : read_layer_types(settings, layers, "sliding_attention").value_or(follow(pattern, layers));
  for (int layer = 0; layer < layers; ++layer) config.layers[layer].kv.window = sliding[layer] ? window : 0;
}

}  // namespace tickwise
