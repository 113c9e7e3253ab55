#include <algorithm>

#include "base/error.h"
#include "models/attention.h"
#include "models/classifier.h"
#include "models/families/families.h"
#include "models/feed_forward.h"

namespace tickwise {
namespace {

constexpr ConfigStyle kBertConfig{.keys = {.norm_epsilon = "layer_norm_eps"},
                                  .norm = Norm::Kind::Layer,
                                  .activation = Activation::Kind::Gelu,
                                  .causal = false};

// What tells BERT from XLM-RoBERTa in safetensors. llama.cpp's converter makes one architecture of both.
struct Variant {
  std::string body;  // Before the encoder's tensors, in a model that has a head.
  std::string dense;
  std::string classifier;
  int first_position = 0;
};

ModelConfig read_encoder_config(Checkpoint& checkpoint) {
  checkpoint.assume(R"({"num_hidden_layers": 12, "hidden_size": 768, "intermediate_size": 3072,
                        "num_attention_heads": 12, "max_position_embeddings": 512, "layer_norm_eps": 1e-12})");
  const Fields settings = checkpoint.settings();
  if (const auto kind = settings.text("position_embedding_type"); kind && kind != "absolute") {
    refuse("position_embedding_type {} is not supported (supported: absolute)", quote(*kind));
  }
  if (const auto causal = checkpoint.key("is_decoder", "attention.causal"); settings.flag(causal).value_or(false)) {
    refuse("{} is not supported in an encoder", settings.name(causal));
  }
  ModelConfig config = read_config(checkpoint, kBertConfig);
  for (const ModelConfig::Layer& layer : config.layers) {
    if (layer.kv.kv_heads != config.heads) refuse("heads that share keys are not supported in an encoder");
  }
  return config;
}

void normalize(Decoder& writer, const WeightName& name) {
  writer.add(Normalize{Decoder::kResidual, writer.norm(name), Decoder::kResidual});
}

void embed(Decoder& writer, int first_position) {
  const Checkpoint& checkpoint = writer.checkpoint();
  const ModelConfig& config = writer.config();
  Weights& weights = writer.weights();
  const Matrix positions = weights.matrix(checkpoint.body_name("embeddings.position_embeddings", "position_embd"),
                                          first_position + config.context, config.width, Weights::Role::Exact);
  const WeightName types = checkpoint.body_name("embeddings.token_type_embeddings", "token_types");
  constexpr std::int64_t kMaxTypes = 1024;
  const int type_count = static_cast<int>(std::clamp<std::int64_t>(weights.rows_of(types, config.width), 1, kMaxTypes));
  writer.embed(1, "embeddings.word_embeddings", positions.slice(first_position, config.context),
               weights.table(types, type_count, config.width));
  normalize(writer, checkpoint.body_name("embeddings.LayerNorm", "token_embd_norm"));
}

ScoreHead read_head(Checkpoint& checkpoint, const Variant& variant, int width) {
  const WeightName dense{variant.dense, "cls"};
  const WeightName classifier{variant.classifier, "cls.output"};
  Weights& weights = checkpoint.weights();
  if (checkpoint.is_gguf() && weights.has_weight(classifier) && !weights.has_weight(dense)) {
    refuse(
        "the classifier's first layer is missing: llama.cpp's converter drops BERT's pooler, without which the "
        "scores would be wrong; use the model's Hugging Face folder");
  }
  return read_classifier(weights, classifier, width, dense);
}

Model write_encoder(Checkpoint& checkpoint, const Variant& variant) {
  Weights& weights = checkpoint.weights();
  checkpoint.set_prefixes(weights.has_weight({"embeddings.word_embeddings"}) ? "" : variant.body, "encoder.layer.");
  ModelConfig config = read_encoder_config(checkpoint);
  if (config.context <= variant.first_position) refuse("max_position_embeddings leaves no position after pad_token_id");
  config.context -= variant.first_position;
  Decoder writer(checkpoint, config);
  embed(writer, variant.first_position);
  for (int layer = 0; layer < config.layer_count(); ++layer) {
    add_encoder_attention(writer, layer,
                          {.input_bias = true,
                           .output_bias = true,
                           .input_modules = {"attention.self.query", "attention.self.key", "attention.self.value"},
                           .output_module = "attention.output.dense"});
    normalize(writer, {"attention.output.LayerNorm", "attn_output_norm", layer});
    writer.add(plain_mlp(writer, layer, "intermediate.dense", "output.dense", {}));
    normalize(writer, {"output.LayerNorm", "layer_output_norm", layer});
  }
  Model model = writer.finish_with_hidden_states();
  if (checkpoint.purpose().task == Task::Rerank) model.score_head = read_head(checkpoint, variant, config.width);
  // The heads of pre-training, and those of a reranker that is asked to embed.
  for (const char* head : {"cls", "lm_head", "classifier"}) weights.skip({head, head});
  weights.skip(checkpoint.body_name("pooler", "pooler"));
  return model;
}

}  // namespace

// BERT: learned positions and token types, attention in both directions, and a layer norm after each sum.
Model build_bert(Checkpoint& checkpoint) {
  return write_encoder(checkpoint, {"bert.", "bert.pooler.dense", "classifier"});
}

// XLM-RoBERTa: BERT whose positions start after the padding token's id.
Model build_xlm_roberta(Checkpoint& checkpoint) {
  const int padding = checkpoint.settings().integer("pad_token_id", 0, kMaxVocabulary).value_or(1);
  return write_encoder(checkpoint, {"roberta.", "classifier.dense", "classifier.out_proj", padding + 1});
}

}  // namespace tickwise
