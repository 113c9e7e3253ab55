#include "models/families/families.h"
#include "models/pre_norm.h"

namespace tickwise {

// Phi-3, 3.5 and 4: Llama with fused matrices, a window in all layers or none, and LongRoPE on all or part of a head.
Model build_phi3(Checkpoint& checkpoint) {
  checkpoint.assume(
      R"({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5})");
  ModelConfig config = read_config(checkpoint);
  slide_all_layers(checkpoint, config);
  Decoder decoder(checkpoint, config);
  return write_pre_norm_layers(decoder, {.fused_module = "self_attn.qkv_proj"},
                               {.may_be_partial = true, .yarn_means_longrope = true}, fused_gated_mlp);
}

}  // namespace tickwise
