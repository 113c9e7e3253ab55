#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "models/checkpoint.h"
#include "models/config.h"
#include "models/model.h"
#include "models/rope.h"

namespace tickwise {

// How a family stores its weights in safetensors. llama.cpp's converter undoes both.
struct Storage {
  bool norms_less_one = false;
  Weights::Lying lying = Weights::Lying::RowsFirst;  // Of the matrices in the layers.
};

struct LogitsStyle {
  std::string norm_module = "norm";
  bool bias = false;
  float softcap = 0;
};

// A Program that is being written. A family calls embed(), adds each layer's ops, and calls finish().
// Encoders are written with it too.
class Decoder {
 public:
  static constexpr Slot kResidual = 0;

  Decoder(Checkpoint& checkpoint, ModelConfig config, Storage storage = {});

  const Checkpoint& checkpoint() const { return checkpoint_; }
  Weights& weights() { return checkpoint_.weights(); }
  const ModelConfig& config() const { return config_; }
  // Known after embed().
  int vocabulary() const { return *config_.vocabulary; }

  // All layers share the slot of one use and width. It may not carry values across a cache write, unless as the query.
  Slot scratch_slot(const std::string& use, int width);
  // For values that must outlast a cache write, as the residual's do.
  Slot add_lasting_slot(int width);
  void make_lasting(Slot slot);
  int width_of(Slot slot) const { return model_.program.slot_widths[slot]; }

  // Over the model's width, unless a size is given.
  Norm norm(const WeightName& name, std::optional<int> size = std::nullopt);
  Linear linear(const WeightName& name, int rows, int columns, bool bias = false);
  // Of one matrix that stacks several, each of the given rows.
  std::vector<Linear> fused_linears(const WeightName& name, const std::vector<int>& rows, int columns,
                                    bool bias = false);

  void embed(float scale = 1, const std::string& module = "embed_tokens", std::optional<Matrix> positions = {},
             std::vector<float> token_types = {});
  // Each returns the index of what it adds.
  int add_rope(int head_size, const RopeStyle& style = {});
  int add_state(const KvState& state);
  void add(Op op) { model_.program.ops.push_back(std::move(op)); }
  // With the last norm, and then logits or hidden states as the checkpoint's purpose has it.
  Model finish(const LogitsStyle& style = {});
  // With the residual as it is.
  Model finish_with_hidden_states();

 private:
  Slot add_slot(int width);
  Matrix vocabulary_matrix(const WeightName& own, const WeightName& twin);
  ScoreHead read_score_head();
  void keep_logit_rows();

  Checkpoint& checkpoint_;
  ModelConfig config_;
  Storage storage_;
  Model model_;
  WeightName embedding_name_;
  std::map<std::pair<std::string, int>, Slot> scratch_slots_;
  std::vector<Slot> lasting_slots_;
};

// Where a part of a layer reads and writes. It adds to the residual, and overwrites any other slot.
struct Wiring {
  Slot input = Decoder::kResidual;
  std::optional<Norm> norm;
  Slot output = Decoder::kResidual;

  bool accumulates() const { return output == Decoder::kResidual; }
};

}  // namespace tickwise
