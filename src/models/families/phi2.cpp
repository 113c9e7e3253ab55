#include "base/error.h"
#include "models/attention.h"
#include "models/families/families.h"
#include "models/feed_forward.h"

namespace tickwise {

// Phi-1, 1.5 and 2: attention and a plain MLP read the same layer norm, and RoPE turns part of each head.
Model build_phi2(Checkpoint& checkpoint) {
  checkpoint.assume(R"({"layer_norm_eps": 1e-5, "partial_rotary_factor": 0.5})");
  if (checkpoint.settings().flag("qk_layernorm").value_or(false)) refuse("qk_layernorm is not supported");
  const ModelConfig config = read_config(checkpoint, {.keys = {.norm_epsilon = "layer_norm_eps"},
                                                      .norm = Norm::Kind::Layer,
                                                      .activation = Activation::Kind::GeluTanh});
  Decoder decoder(checkpoint, config);
  const AttentionStyle attention{.rope = decoder.add_rope(config.layers[0].kv.head_size, {.may_be_partial = true}),
                                 .input_bias = true,
                                 .output_bias = true,
                                 .output_module = "self_attn.dense"};
  const Slot normed = decoder.add_lasting_slot(config.width);
  decoder.embed();
  for (int layer = 0; layer < config.layer_count(); ++layer) {
    decoder.add(Normalize{Decoder::kResidual, attention_norm(decoder, layer), normed});
    add_attention(decoder, layer, attention, {.input = normed});
    decoder.add(plain_mlp(decoder, layer, "mlp.fc1", "mlp.fc2", {.input = normed}));
  }
  return decoder.finish({.norm_module = "final_layernorm", .bias = true});
}

}  // namespace tickwise
