#include "models/decoder.h"
#include "models/families.h"

namespace tickwise {

// Llama 2 and 3 and SmolLM. In GGUF also Mistral, which llama.cpp's converter writes as Llama without its window.
Model build_llama(const ModelFiles& files, Weights& weights) {
  const bool bias = has_attention_bias(files, weights);
  // The converter interleaves the two halves of each query and key head.
  const auto pairing = files.format == ModelFormat::Gguf ? Rope::Pairing::Adjacent : Rope::Pairing::Halves;
  return build_decoder(files, read_config(files, {.context = 2048}),
                       {.pairing = pairing, .input_bias = bias, .output_bias = bias}, weights);
}

}  // namespace tickwise
