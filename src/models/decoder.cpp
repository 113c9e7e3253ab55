#include "models/decoder.h"

#include <cmath>

#include "base/error.h"
#include "models/rope.h"

namespace tickwise {
namespace {

// Every layer uses the same five.
enum : Slot { kResidual, kQuery, kKey, kValue, kAttended };

constexpr WeightName kEmbedding{"model.embed_tokens", "token_embd"};
constexpr WeightName kOutput{"lm_head", "output"};

constexpr WeightName query_name(int layer) {
  return {"self_attn.q_proj", "attn_q", layer};
}

class DecoderWriter {
 public:
  DecoderWriter(const ModelConfig& config, const DecoderStyle& style, Weights& weights, Program& program)
      : config_(config), style_(style), weights_(weights), program_(program) {}

  void write() {
    const int query_width = config_.heads * config_.head_size;
    const int kv_width = config_.kv_heads * config_.head_size;
    program_.slot_widths = {config_.width, query_width, kv_width, kv_width, query_width};
    program_.ops.emplace_back(Embed{vocabulary_matrix(kEmbedding, kOutput), kResidual});
    for (int layer = 0; layer < config_.layers; ++layer) {
      add_attention(layer);
      add_mlp(layer);
    }
    program_.ops.emplace_back(
        Logits{kResidual, norm({"model.norm", "output_norm"}, config_.width), vocabulary_matrix(kOutput, kEmbedding)});
  }

 private:
  RmsNorm norm(const WeightName& name, int size) { return {weights_.vector(name, size), config_.norm_epsilon}; }

  // A tied model stores one of the two matrices, under either name. Where it stores both, each is used.
  Matrix vocabulary_matrix(const WeightName& own, const WeightName& twin) {
    const bool borrow = config_.may_tie_embeddings && !weights_.has_weight(own) && weights_.has_weight(twin);
    const WeightName& name = borrow ? twin : own;
    if (!vocabulary_) {
      const std::int64_t rows = weights_.rows_of(name);
      if (rows < 1 || rows > kMaxVocabulary) {
        refuse("the embedding has {} rows; a vocabulary has from 1 to {} tokens", rows, kMaxVocabulary);
      }
      vocabulary_ = static_cast<int>(rows);
    }
    return weights_.matrix(name, *vocabulary_, config_.width, Weights::Role::Vocabulary);
  }

  Project::Target target(const WeightName& name, Slot input, Slot output, bool with_bias) {
    const int rows = program_.slot_widths[output];
    return {.weight = weights_.matrix(name, rows, program_.slot_widths[input]),
            .bias = with_bias ? weights_.bias(name, rows) : std::vector<float>{},
            .output = output,
            .accumulate = output == kResidual};
  }

  void add_attention(int layer) {
    program_.ops.emplace_back(
        Project{kResidual,
                norm({"input_layernorm", "attn_norm", layer}, config_.width),
                {target(query_name(layer), kResidual, kQuery, style_.input_bias),
                 target({"self_attn.k_proj", "attn_k", layer}, kResidual, kKey, style_.input_bias),
                 target({"self_attn.v_proj", "attn_v", layer}, kResidual, kValue, style_.input_bias)}});
    program_.states.push_back(
        {config_.kv_heads, config_.head_size, style_.windows.empty() ? 0 : style_.windows[layer]});
    RopeAndCache rotate{.query = kQuery, .key = kKey, .value = kValue, .rope = 0, .state = layer};
    if (style_.head_norms) {
      rotate.query_norm = norm({"self_attn.q_norm", "attn_q_norm", layer}, config_.head_size);
      rotate.key_norm = norm({"self_attn.k_norm", "attn_k_norm", layer}, config_.head_size);
    }
    program_.ops.emplace_back(std::move(rotate));
    if (layer == config_.layers - 1) program_.ops.emplace_back(KeepLogitRows{{kResidual, kQuery}});
    program_.ops.emplace_back(
        Attention{kQuery, kAttended, layer, static_cast<float>(1 / std::sqrt(config_.head_size))});
    program_.ops.emplace_back(
        Project{kAttended,
                std::nullopt,
                {target({"self_attn.o_proj", "attn_output", layer}, kAttended, kResidual, style_.output_bias)}});
  }

  void add_mlp(int layer) {
    program_.ops.emplace_back(
        GatedMlp{kResidual, norm({"post_attention_layernorm", "ffn_norm", layer}, config_.width),
                 weights_.matrix({"mlp.gate_proj", "ffn_gate", layer}, config_.mlp_width, config_.width),
                 weights_.matrix({"mlp.up_proj", "ffn_up", layer}, config_.mlp_width, config_.width),
                 weights_.matrix({"mlp.down_proj", "ffn_down", layer}, config_.width, config_.mlp_width)});
  }

  const ModelConfig& config_;
  const DecoderStyle& style_;
  Weights& weights_;
  Program& program_;
  std::optional<int> vocabulary_ = config_.vocabulary;
};

}  // namespace

bool has_attention_bias(const ModelFiles& files, const Weights& weights) {
  if (files.format == ModelFormat::Gguf) return weights.has_bias(query_name(0));
  return settings_of(files).flag("attention_bias").value_or(false);
}

Model build_decoder(const ModelFiles& files, const ModelConfig& config, const DecoderStyle& style, Weights& weights) {
  ScaledRope scaled = read_rope(files, config, weights);
  scaled.rope.pairing = style.pairing;
  Model model{architecture_of(files), config.layers, scaled.context};
  model.program.ropes.push_back(std::move(scaled.rope));
  DecoderWriter(config, style, weights, model.program).write();
  return model;
}

}  // namespace tickwise
