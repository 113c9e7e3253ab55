#include "models/decoder.h"
#include "models/families.h"

namespace tickwise {

// Llama with a sliding window, in every layer unless layer_types says otherwise.
Model build_mistral(const ModelFiles& files, Weights& weights) {
  const ModelConfig config = read_config(files, {.context = 131'072});
  return build_decoder(files, config, {.windows = read_windows(settings_of(files), config.layers, 0)}, weights);
}

}  // namespace tickwise
