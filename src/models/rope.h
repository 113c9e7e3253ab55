#pragma once

#include "formats/model_files.h"
#include "models/config.h"
#include "models/weights.h"
#include "program/program.h"

namespace tickwise {

struct ScaledRope {
  Rope rope;        // With Pairing::Halves.
  int context = 0;  // The configuration's, or more where YaRN stretches it.
};

// Works out the frequencies as transformers does, in F32 where it does. Refuses a kind of scaling that it does not
// know.
ScaledRope read_rope(const ModelFiles& files, const ModelConfig& config, Weights& weights);

}  // namespace tickwise
