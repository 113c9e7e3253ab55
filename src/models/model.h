#pragma once

#include <optional>
#include <string>

#include "formats/model_files.h"
#include "program/program.h"
#include "tickwise/options.h"

namespace tickwise {

struct Model {
  std::string architecture;
  int layers = 0;
  int trained_context = 0;  // Tokens.
  bool long_rope = false;   // LongRoPE's long factors were chosen: the same files then give other keys.
  Program program;
};

// Picks the family and lets it write the Program. Reads no matrix, so it is quick.
// Refuses an unknown architecture, a config that makes no sense, and a tensor that is missing or has the wrong shape.
// `max_context` is what the user asked for. It chooses between LongRoPE's two sets of factors.
Model build_model(const ModelFiles& files, Quantization quantize, std::optional<int> max_context = std::nullopt);

}  // namespace tickwise
