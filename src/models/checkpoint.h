#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/fields.h"
#include "formats/model_files.h"
#include "models/purpose.h"
#include "models/weights.h"

namespace tickwise {

// The name that picks the family: config.json's model_type, or GGUF's general.architecture.
std::string architecture_of(const ModelFiles& files);

// A model's settings and weights, as a family reads them from either format.
class Checkpoint {
 public:
  Checkpoint(const ModelFiles& files, Quantization quantize, std::optional<int> max_context, const Purpose& purpose);
  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;

  bool is_gguf() const { return gguf_; }
  const std::string& architecture() const { return architecture_; }
  // The context that the user asked for.
  std::optional<int> max_context() const { return max_context_; }
  const Purpose& purpose() const { return purpose_; }

  // config.json's keys, or the GGUF keys below the architecture's name.
  Fields settings() const;
  std::string_view key(std::string_view json, std::string_view gguf) const { return gguf_ ? gguf : json; }
  // Fills in the settings that the file leaves out. Each argument is a JSON object: for config.json, the defaults of
  // transformers' class, and for GGUF, llama.cpp's. As in transformers, a null stays unless the default is an object.
  void assume(std::string_view json_defaults, std::string_view gguf_defaults = "{}");

  // Narrows a multimodal folder to its language model, and skips the other tensors. Changes nothing in any other.
  void enter_language_model();
  // For safetensors: what stands before the embedding's name, and what follows that before a layer's number.
  void set_prefixes(const std::string& body, const std::string& layers);

  Weights& weights() { return weights_; }
  const Weights& weights() const { return weights_; }
  // Of a module that is outside the layers, and is not the output matrix.
  WeightName body_name(const std::string& safetensors, const std::string& gguf) const;
  WeightName output_name() const { return {output_module_, "output"}; }

 private:
  bool gguf_;
  std::string architecture_;
  std::optional<int> max_context_;
  Purpose purpose_;
  std::string key_prefix_;
  json::object settings_;
  bool in_text_config_ = false;
  Weights weights_;
  std::string body_prefix_ = "model.";
  std::string output_module_ = "lm_head";
};

}  // namespace tickwise
