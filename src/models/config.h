#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/fields.h"
#include "formats/model_files.h"

namespace tickwise {

// The largest position that an F32 angle still tells from its neighbours.
inline constexpr int kMaxContext = 1 << 24;
inline constexpr int kMaxVocabulary = 1 << 22;

// The name that picks the family: config.json's model_type, or GGUF's general.architecture.
std::string architecture_of(const ModelFiles& files);

// config.json's keys, or the GGUF keys below the architecture's name.
Fields settings_of(const ModelFiles& files);

// What transformers' class for a family assumes where config.json is silent.
struct ConfigDefaults {
  int context = 0;
  std::optional<int> head_size;  // Unset: width / heads.
};

// The sizes of a decoder, the same from either format.
struct ModelConfig {
  int layers = 0;
  int width = 0;
  int mlp_width = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int context = 0;
  std::optional<int> vocabulary;  // Unset: the embedding's rows.
  float norm_epsilon = 0;
  bool may_tie_embeddings = false;
};

ModelConfig read_config(const ModelFiles& files, const ConfigDefaults& defaults);

// Each layer's attention window, 0 for none. Layers slide as `layer_types` says, or else from `first_sliding` on.
std::vector<int> read_windows(const Fields& settings, int layers, int first_sliding);

}  // namespace tickwise
