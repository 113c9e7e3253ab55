#pragma once

#include "models/checkpoint.h"
#include "program/program.h"

namespace tickwise {

// What a family's RoPE may be, beyond Llama's.
struct RopeStyle {
  // Gemma 3 and 4 have one RoPE for their full layers and another for their sliding ones.
  enum class Layers { All, Full, Sliding };
  Layers layers = Layers::All;
  bool may_be_partial = false;
  bool yarn_means_longrope = false;  // As in Phi-3's first configurations.
  Rope::Pairing pairing = Rope::Pairing::Halves;
};

struct ScaledRope {
  Rope rope;
  int context = 0;  // The configuration's; more where YaRN stretches it, and less with LongRoPE's short factors.
  bool long_factors = false;
};

// Refuses a kind of scaling that it does not know.
ScaledRope read_rope(Checkpoint& checkpoint, int head_size, int context, const RopeStyle& style);

}  // namespace tickwise
