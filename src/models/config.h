#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "models/checkpoint.h"
#include "program/program.h"

namespace tickwise {

// The largest position that an F32 angle still tells from its neighbours.
inline constexpr int kMaxContext = 1 << 24;
inline constexpr int kMaxVocabulary = 1 << 22;
// Several times the largest published model's, and small enough that no product of two overflows an index.
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxWidth = 1 << 18;

// A family's keys in config.json, where they are not Llama's.
struct ConfigKeys {
  std::string_view layers = "num_hidden_layers";
  std::string_view width = "hidden_size";
  std::string_view mlp_width = "intermediate_size";
  std::string_view heads = "num_attention_heads";
  std::string_view kv_heads = "num_key_value_heads";
  std::string_view head_size = "head_dim";
  std::string_view context = "max_position_embeddings";
  std::string_view norm_epsilon = "rms_norm_eps";
  std::string_view activation = "hidden_act";
};

struct ConfigStyle {
  ConfigKeys keys;
  Norm::Kind norm = Norm::Kind::Rms;
  Activation::Kind activation = Activation::Kind::Silu;  // Where the file names none, as GGUF never does.
  std::optional<int> mlp_ratio;                          // To the width, where the file gives no MLP width.
  bool causal = true;
};

// The sizes of a model, the same from either format.
struct ModelConfig {
  struct Layer {
    KvState kv;
    int mlp_width = 0;
  };
  std::vector<Layer> layers;
  int width = 0;
  int heads = 0;
  int context = 0;
  std::optional<int> vocabulary;  // Unset: the embedding's rows.
  Norm::Kind norm = Norm::Kind::Rms;
  float norm_epsilon = 0;
  Activation activation;
  bool may_tie_embeddings = false;

  int layer_count() const { return static_cast<int>(layers.size()); }
};

// No layer has a window yet.
ModelConfig read_config(const Checkpoint& checkpoint, const ConfigStyle& style = {});

// The names are of the two values' keys, for the message.
void check_multiple(std::string_view name, int value, std::string_view divisor_name, int divisor);

// Refuses heads that no back end can run. The names are of the two counts' keys, for the message.
void check_heads(int heads, const KvState& kv, std::string_view heads_name, std::string_view kv_heads_name);

// Which layers config.json's layer_types calls `type`. The others must be full_attention.
std::optional<std::vector<bool>> read_layer_types(const Fields& settings, int layers, std::string_view type);
// Of a GGUF key with a flag for each layer.
std::optional<std::vector<bool>> read_layer_flags(const Fields& settings, std::string_view key, int layers);

// The tokens that a sliding layer sees. 0 is all of them.
int read_window(const Checkpoint& checkpoint);
void slide_all_layers(const Checkpoint& checkpoint, ModelConfig& config);

// The layers that slide where the file does not list them: those from `first` on, but for every `period`th.
struct SlidingPattern {
  int first = 0;
  int period = 0;  // 0 for no exception.
};
void slide_some_layers(const Checkpoint& checkpoint, ModelConfig& config, SlidingPattern pattern);

}  // namespace tickwise
