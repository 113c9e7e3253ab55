#include "models/families/gemma4_config.h"

#include <algorithm>
#include <charconv>
#include <climits>

#include "base/error.h"
#include "models/families/gemma.h"

namespace tickwise {
namespace {

constexpr std::string_view kGemma4Defaults = R"({
    "num_hidden_layers": 30, "sliding_window": 512, "hidden_size_per_layer_input": 256,
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
        "full_attention": {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25}}
})";

// What transformers 5 saves: for each layer's number, the settings that differ from the model's.
void apply_layer_settings(const Fields& settings, ModelConfig& config) {
  constexpr std::string_view kKey = "per_layer_config";
  const std::optional<Fields> layers = settings.object(kKey);
  if (!layers) return;
  for (const json::key_value_pair& entry : settings.find(kKey)->get_object()) {
    const std::string_view number = entry.key();
    int layer = -1;
    const char* rest = std::from_chars(number.data(), number.data() + number.size(), layer).ptr;
    if (rest != number.data() + number.size() || layer < 0 || layer >= config.layer_count()) {
      refuse("{} has an entry for {}, which is not one of the {} layers", settings.name(kKey), quote(number),
             config.layer_count());
    }
    const std::optional<Fields> own = layers->object(number);
    if (!own) continue;
    for (const json::key_value_pair& setting : entry.value().get_object()) {
      if (setting.key() != "head_dim" && setting.key() != "num_key_value_heads") {
        refuse("{} is not supported in {}", quote(setting.key()), settings.name(kKey));
      }
    }
    KvState& kv = config.layers[layer].kv;
    kv.head_size = own->integer("head_dim", 1, kMaxWidth).value_or(kv.head_size);
    kv.kv_heads = own->integer("num_key_value_heads", 1, kMaxHeads).value_or(kv.kv_heads);
  }
}

void read_json_layers(const Fields& settings, Gemma4Config& config) {
  std::vector<ModelConfig::Layer>& layers = config.model.layers;
  layers.back().kv.window = 0;  // transformers overrules layer_types here.
  config.full_layers_share_key_and_value = settings.flag("attention_k_eq_v").value_or(false);
  config.has_experts = settings.flag("enable_moe_block").value_or(false);
  if (settings.flag("use_double_wide_mlp").value_or(false)) {
    for (int layer = config.first_shared_layer; layer < std::ssize(layers); ++layer) layers[layer].mlp_width *= 2;
  }
  if (settings.find("per_layer_config") != nullptr || settings.is_explicit_null("per_layer_config")) {
    apply_layer_settings(settings, config.model);
    return;
  }
  for (ModelConfig::Layer& layer : layers) {
    if (layer.kv.window > 0) continue;
    layer.kv.head_size = settings.integer("global_head_dim", 1, kMaxWidth).value_or(512);
    if (config.full_layers_share_key_and_value) {
      layer.kv.kv_heads = settings.integer("num_global_key_value_heads", 1, kMaxHeads).value_or(layer.kv.kv_heads);
    }
  }
}

void read_gguf_layers(const Checkpoint& checkpoint, Gemma4Config& config) {
  const Fields settings = checkpoint.settings();
  const Weights& weights = checkpoint.weights();
  std::vector<ModelConfig::Layer>& layers = config.model.layers;
  for (ModelConfig::Layer& layer : layers) {
    if (layer.kv.window > 0) layer.kv.head_size = settings.required_integer("attention.key_length_swa", 1, kMaxWidth);
  }
  const auto full = std::ranges::find(layers, 0, [](const ModelConfig::Layer& layer) { return layer.kv.window; });
  const auto first_full = static_cast<int>(full - layers.begin());
  config.full_layers_share_key_and_value =
      weights.has_weight({"", "attn_k", first_full}) && !weights.has_weight({"", "attn_v", first_full});
  config.has_experts = weights.has_weight({"", "ffn_gate_inp", 0});
}

void check_layers(const Gemma4Config& config) {
  const KvState* first_of_kind[2] = {};
  for (int layer = 0; layer < config.model.layer_count(); ++layer) {
    const KvState& kv = config.model.layers[layer].kv;
    const char* kind = kv.window > 0 ? "sliding" : "full";
    check_heads(config.model.heads, kv, "the query heads", fmt::format("layer {}'s key heads", layer));
    const KvState*& first = first_of_kind[kv.window > 0 ? 1 : 0];
    if (first == nullptr && layer >= config.first_shared_layer) {
      refuse("layer {} shares keys and values, but no {} layer before the shared ones has any", layer, kind);
    }
    if (first == nullptr) first = &kv;
    if (kv.head_size != first->head_size || kv.kv_heads != first->kv_heads) {
      refuse("layer {} has other heads than the {} layers before it, which is not supported", layer, kind);
    }
  }
}

}  // namespace

Gemma4Config read_gemma4_config(Checkpoint& checkpoint) {
  checkpoint.assume(kGemma4Defaults);
  require_window(checkpoint);
  const Fields settings = checkpoint.settings();
  Gemma4Config config{read_gemma_config(checkpoint, {.period = 6})};
  const int layers = config.model.layer_count();
  const std::string_view shared_key = checkpoint.key("num_kv_shared_layers", "attention.shared_kv_layers");
  config.first_shared_layer = layers - settings.integer(shared_key, 0, layers - 1).value_or(0);
  const std::string_view width_key = checkpoint.key("hidden_size_per_layer_input", "embedding_length_per_layer_input");
  config.per_layer_width = settings.integer(width_key, 0, kMaxWidth / layers).value_or(0);
  if (checkpoint.is_gguf()) {
    read_gguf_layers(checkpoint, config);
  } else {
    read_json_layers(settings, config);
  }
  check_layers(config);
  return config;
}

}  // namespace tickwise
