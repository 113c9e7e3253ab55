#pragma once

#include <optional>
#include <string>

#include "formats/model_files.h"
#include "models/purpose.h"
#include "models/score_head.h"
#include "program/program.h"
#include "tickwise/options.h"

namespace tickwise {

struct Model {
  std::string architecture;
  int layers = 0;
  int trained_context = 0;  // Tokens. No more than Purpose::longest_input.
  bool long_rope = false;   // LongRoPE's long factors were chosen: the same files then give other keys.
  // For each kept row it yields logits to generate, and otherwise the last hidden state.
  Program program;
  Purpose purpose;
  std::optional<ScoreHead> score_head;  // Set when the task is Rerank. It reads the row that the pooling names.
};

struct BuildOptions {
  Quantization quantize = Quantization::None;
  std::optional<int> max_context;  // Chooses between LongRoPE's two sets of factors.
  std::optional<Task> task;        // These two are as in ModelOptions.
  std::optional<Pooling> pooling;
};

// Picks the family and lets it write the Program. Reads no large matrix, so it is quick.
// Refuses an unknown architecture, a config that makes no sense, a tensor that is missing or has the wrong shape, and a
// task that the model cannot do.
Model build_model(const ModelFiles& files, const BuildOptions& options);

inline Model build_model(const ModelFiles& files, Quantization quantize, std::optional<int> max_context = {}) {
  return build_model(files, BuildOptions{quantize, max_context});
}

}  // namespace tickwise
