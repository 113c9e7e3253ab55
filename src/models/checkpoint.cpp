#include "models/checkpoint.h"

namespace tickwise {
namespace {

constexpr std::string_view kTextConfig = "text_config";
constexpr std::string_view kTied = "tie_word_embeddings";

// The layouts that releases of transformers have saved.
constexpr const char* kLanguageModelPrefixes[] = {"model.language_model.", "model.language_model.model.",
                                                  "language_model.model.", "language_model."};
constexpr const char* kOtherModalities[] = {"vision_tower", "vision_embedder", "embed_vision", "multi_modal_projector",
                                            "audio_tower",  "embed_audio",     "visual"};

}  // namespace

std::string architecture_of(const ModelFiles& files) {
  return std::string(
      Fields(files.metadata).required_text(files.format == ModelFormat::Gguf ? "general.architecture" : "model_type"));
}

Checkpoint::Checkpoint(const ModelFiles& files, Quantization quantize, std::optional<int> max_context,
                       const Purpose& purpose)
    : gguf_(files.format == ModelFormat::Gguf),
      architecture_(architecture_of(files)),
      max_context_(max_context),
      purpose_(purpose),
      key_prefix_(gguf_ ? architecture_ + "." : ""),
      weights_(files, quantize) {
  for (const json::key_value_pair& setting : files.metadata) {
    if (setting.key().starts_with(key_prefix_)) settings_.emplace(setting.key(), setting.value());
  }
  // A model that was saved without its output matrix, as one that embeds is, has no wrapper either.
  if (!gguf_ && weights_.has_weight({"embed_tokens"})) set_prefixes("", "layers.");
}

Fields Checkpoint::settings() const {
  const Fields outer(settings_, key_prefix_);
  return in_text_config_ ? *outer.object(kTextConfig) : outer;
}

void Checkpoint::assume(std::string_view json_defaults, std::string_view gguf_defaults) {
  json::object& settings = in_text_config_ ? settings_.at(kTextConfig).get_object() : settings_;
  const json::value defaults = parse_json(gguf_ ? gguf_defaults : json_defaults);
  for (const json::key_value_pair& usual : defaults.as_object()) {
    json::value& value = settings.emplace(key_prefix_ + std::string(usual.key()), usual.value()).first->value();
    if (value.is_null() && usual.value().is_object()) value = usual.value();
  }
}

void Checkpoint::enter_language_model() {
  if (gguf_) return;
  in_text_config_ = Fields(settings_).object(kTextConfig).has_value();
  if (const json::value* tied = settings_.if_contains(kTied); tied != nullptr && in_text_config_) {
    settings_.at(kTextConfig).get_object().emplace(kTied, *tied);
  }
  for (const std::string prefix : kLanguageModelPrefixes) {
    if (weights_.has_weight({prefix + "norm"})) set_prefixes(prefix, "layers.");
  }
  if (const WeightName nested{"language_model.lm_head"}; weights_.has_weight(nested)) {
    output_module_ = nested.safetensors;
  }
  for (const std::string module : kOtherModalities) {
    weights_.skip({module});
    weights_.skip({"model." + module});
  }
}

void Checkpoint::set_prefixes(const std::string& body, const std::string& layers) {
  body_prefix_ = body;
  weights_.set_layer_prefix(body + layers);
}

WeightName Checkpoint::body_name(const std::string& safetensors, const std::string& gguf) const {
  return {body_prefix_ + safetensors, gguf};
}

}  // namespace tickwise
