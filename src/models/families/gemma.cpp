#include "models/families/gemma.h"

#include <climits>
#include <cmath>

#include "base/error.h"
#include "models/feed_forward.h"

namespace tickwise {

ModelConfig read_gemma_config(Checkpoint& checkpoint, SlidingPattern pattern) {
  checkpoint.assume(R"({"num_hidden_layers": 26, "hidden_size": 2304, "intermediate_size": 9216,
                        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
                        "max_position_embeddings": 131072, "sliding_window": 4096, "tie_word_embeddings": true})");
  // "vision" is only for an image's tokens.
  constexpr std::string_view kBidirectional = "use_bidirectional_attention";
  if (const json::value* value = checkpoint.settings().find(kBidirectional);
      value != nullptr && *value != json::value(false) && *value != json::value("vision")) {
    refuse("{} is not supported: attention is causal", checkpoint.settings().name(kBidirectional));
  }
  ModelConfig config =
      read_config(checkpoint, {.keys = {.activation = "hidden_activation"}, .activation = Activation::Kind::GeluTanh});
  slide_some_layers(checkpoint, config, pattern);
  return config;
}

void require_window(const Checkpoint& checkpoint) {
  checkpoint.settings().required_integer(checkpoint.key("sliding_window", "attention.sliding_window"), 1, INT_MAX);
}

float read_softcap(const Checkpoint& checkpoint, std::string_view key) {
  const Fields settings = checkpoint.settings();
  if (checkpoint.is_gguf() && settings.number(key, 0, INT_MAX) == 0) return 0;
  return static_cast<float>(settings.number(key, 1e-3, 1e6).value_or(0));
}

void embed_scaled(Decoder& decoder) {
  decoder.embed(static_cast<float>(std::sqrt(decoder.config().width)));
}

Slot branch_slot(Decoder& decoder) {
  return decoder.scratch_slot("branch", decoder.config().width);
}

int add_sandwiched_attention(Decoder& decoder, int layer, AttentionStyle style) {
  style.input_bias = style.output_bias = has_attention_bias(decoder.checkpoint());
  const Slot branch = branch_slot(decoder);
  const int state = add_attention(decoder, layer, style, {.norm = attention_norm(decoder, layer), .output = branch});
  decoder.add(Normalize{branch, decoder.norm({"post_attention_layernorm", "post_attention_norm", layer}),
                        Decoder::kResidual, true});
  return state;
}

void add_gemma_mlp(Decoder& decoder, int layer) {
  Wiring wiring{.norm = decoder.norm({"pre_feedforward_layernorm", "ffn_norm", layer}), .output = branch_slot(decoder)};
  decoder.add(gated_mlp(decoder, layer, std::move(wiring)));
}

void close_gemma_mlp(Decoder& decoder, int layer, float scale) {
  decoder.add(Normalize{branch_slot(decoder), decoder.norm({"post_feedforward_layernorm", "post_ffw_norm", layer}),
                        Decoder::kResidual, true, scale});
}

}  // namespace tickwise
