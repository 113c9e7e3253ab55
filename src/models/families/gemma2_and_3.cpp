#include <climits>
#include <cmath>

#include "base/error.h"
#include "models/families/families.h"
#include "models/families/gemma.h"

namespace tickwise {
namespace {

// GGUF leaves query_pre_attn_scalar out. It is the head size in all but the 27B model, which llama.cpp tells by its
// layers.
float read_attention_scale(const Checkpoint& checkpoint, const ModelConfig& config, int layers_of_27b) {
  double scalar = config.layers[0].kv.head_size;
  if (!checkpoint.is_gguf()) {
    scalar = checkpoint.settings().number("query_pre_attn_scalar", 1e-3, 1e6).value_or(256);
  } else if (config.layer_count() == layers_of_27b) {
    scalar = static_cast<double>(config.width) / config.heads;
  }
  return static_cast<float>(1 / std::sqrt(scalar));
}

Model write_layers(Decoder& decoder, AttentionStyle attention, int full_rope, int sliding_rope) {
  embed_scaled(decoder);
  for (int layer = 0; layer < decoder.config().layer_count(); ++layer) {
    attention.rope = decoder.config().layers[layer].kv.window > 0 ? sliding_rope : full_rope;
    add_sandwiched_attention(decoder, layer, attention);
    add_gemma_mlp(decoder, layer);
    close_gemma_mlp(decoder, layer);
  }
  return decoder.finish({.softcap = read_softcap(decoder.checkpoint(), "final_logit_softcapping")});
}

}  // namespace

// Gemma 2: every other layer slides, and attention scores and logits are softly capped.
Model build_gemma2(Checkpoint& checkpoint) {
  constexpr std::string_view kSoftcaps = R"({"attn_logit_softcapping": 50, "final_logit_softcapping": 30})";
  checkpoint.assume(kSoftcaps, kSoftcaps);
  checkpoint.assume(R"({"max_position_embeddings": 8192})", R"({"attention.sliding_window": 4096})");
  const ModelConfig config = read_gemma_config(checkpoint, {.period = 2});
  Decoder decoder(checkpoint, config, {.norms_less_one = true});
  const int rope = decoder.add_rope(config.layers[0].kv.head_size);
  return write_layers(decoder,
                      {.scale = read_attention_scale(checkpoint, config, 46),
                       .softcap = read_softcap(checkpoint, "attn_logit_softcapping")},
                      rope, rope);
}

// Gemma 3: five layers in six slide, with a RoPE of their own, and each query and key head is normalised.
Model build_gemma3(Checkpoint& checkpoint) {
  checkpoint.enter_language_model();
  checkpoint.assume(R"({"rope_theta": 1e6})");
  const Fields settings = checkpoint.settings();
  // No published model has it, and implementations disagree on whether it applies.
  if (read_softcap(checkpoint, "attn_logit_softcapping") != 0) {
    refuse("{} is not supported in this architecture", settings.name("attn_logit_softcapping"));
  }
  const int period = settings.integer("sliding_window_pattern", 1, INT_MAX).value_or(6);
  const ModelConfig config = read_gemma_config(checkpoint, {.period = period});
  // In GGUF, no window is the way to say that no layer slides.
  if (!checkpoint.is_gguf()) require_window(checkpoint);
  Decoder decoder(checkpoint, config, {.norms_less_one = true});
  const int head_size = config.layers[0].kv.head_size;
  const int full_rope = decoder.add_rope(head_size, {.layers = RopeStyle::Layers::Full});
  const int sliding_rope = decoder.add_rope(head_size, {.layers = RopeStyle::Layers::Sliding});
  return write_layers(decoder, {.scale = read_attention_scale(checkpoint, config, 62), .head_norms = true}, full_rope,
                      sliding_rope);
}

}  // namespace tickwise
