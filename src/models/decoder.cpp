#include "models/decoder.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "models/classifier.h"

namespace tickwise {
namespace {

// For an op that needs all rows, the slot in which it hands them on.
std::optional<Slot> result_of_mixing(const Op& op) {
  if (const auto* rotate = std::get_if<RopeAndCache>(&op); rotate != nullptr && rotate->write) return rotate->query;
  if (const auto* delta = std::get_if<GatedDelta>(&op)) return delta->output;
  if (const auto* attend = std::get_if<BidirectionalAttention>(&op)) return attend->output;
  return std::nullopt;
}

}  // namespace

Decoder::Decoder(Checkpoint& checkpoint, ModelConfig config, Storage storage)
    : checkpoint_(checkpoint),
      config_(std::move(config)),
      storage_(checkpoint.is_gguf() ? Storage{} : storage),
      model_{checkpoint.architecture(), config_.layer_count(), config_.context} {
  add_lasting_slot(config_.width);
}

Slot Decoder::add_slot(int width) {
  model_.program.slot_widths.push_back(width);
  return static_cast<Slot>(model_.program.slot_widths.size() - 1);
}

Slot Decoder::scratch_slot(const std::string& use, int width) {
  const auto [slot, is_new] = scratch_slots_.try_emplace({use, width});
  if (is_new) slot->second = add_slot(width);
  return slot->second;
}

Slot Decoder::add_lasting_slot(int width) {
  return lasting_slots_.emplace_back(add_slot(width));
}

void Decoder::make_lasting(Slot slot) {
  if (std::ranges::count(lasting_slots_, slot) == 0) lasting_slots_.push_back(slot);
}

Norm Decoder::norm(const WeightName& name, std::optional<int> size) {
  const int values = size.value_or(config_.width);
  Norm norm{weights().vector(name, values), config_.norm_epsilon, config_.norm};
  if (norm.kind == Norm::Kind::Layer) norm.bias = weights().bias(name, values);
  if (storage_.norms_less_one) {
    for (float& weight : norm.weight) weight += 1;
  }
  return norm;
}

Linear Decoder::linear(const WeightName& name, int rows, int columns, bool bias) {
  return {weights().matrix(name, rows, columns, Weights::Role::Layer, storage_.lying),
          bias ? weights().bias(name, rows) : std::vector<float>{}};
}

std::vector<Linear> Decoder::fused_linears(const WeightName& name, const std::vector<int>& rows, int columns,
                                           bool bias) {
  const Linear whole = linear(name, std::reduce(rows.begin(), rows.end()), columns, bias);
  std::vector<Linear> parts;
  int first = 0;
  for (const int count : rows) {
    Linear& part = parts.emplace_back(Linear{whole.weight.slice(first, count)});
    if (bias) part.bias.assign(whole.bias.begin() + first, whole.bias.begin() + first + count);
    first += count;
  }
  return parts;
}

// A tied model stores one of the two matrices, under either name. Where it stores both, each is used.
Matrix Decoder::vocabulary_matrix(const WeightName& own, const WeightName& twin) {
  const bool borrow = config_.may_tie_embeddings && !weights().has_weight(own) && weights().has_weight(twin);
  const WeightName& name = borrow ? twin : own;
  if (!config_.vocabulary) {
    const std::int64_t rows = weights().rows_of(name);
    if (rows < 1 || rows > kMaxVocabulary) {
      refuse("the embedding has {} rows; a vocabulary has from 1 to {} tokens", rows, kMaxVocabulary);
    }
    config_.vocabulary = static_cast<int>(rows);
  }
  return weights().matrix(name, vocabulary(), config_.width, Weights::Role::Vocabulary);
}

void Decoder::embed(float scale, const std::string& module, std::optional<Matrix> positions,
                    std::vector<float> token_types) {
  embedding_name_ = checkpoint_.body_name(module, "token_embd");
  add(Embed{vocabulary_matrix(embedding_name_, checkpoint_.output_name()), kResidual, scale, std::move(positions),
            std::move(token_types)});
}

int Decoder::add_rope(int head_size, const RopeStyle& style) {
  ScaledRope scaled = read_rope(checkpoint_, head_size, config_.context, style);
  // A sliding layer's RoPE has no say in the context, since it never spans it.
  if (style.layers != RopeStyle::Layers::Sliding) model_.trained_context = scaled.context;
  model_.long_rope |= scaled.long_factors;
  model_.program.ropes.push_back(std::move(scaled.rope));
  return static_cast<int>(model_.program.ropes.size() - 1);
}

int Decoder::add_state(const KvState& state) {
  model_.program.states.push_back(state);
  return static_cast<int>(model_.program.states.size() - 1);
}

void Decoder::keep_logit_rows() {
  std::vector<Op>& ops = model_.program.ops;
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    if (const std::optional<Slot> result = result_of_mixing(*op)) {
      KeepLogitRows keep{lasting_slots_};
      keep.slots.push_back(*result);
      ops.insert(op.base(), std::move(keep));
      return;
    }
  }
}

ScoreHead Decoder::read_score_head() {
  if (const std::optional<AnswerTokens>& answers = checkpoint_.purpose().answers) {
    return difference_of_rows(vocabulary_matrix(checkpoint_.output_name(), embedding_name_), answers->yes, answers->no);
  }
  // llama.cpp's converter copies the rows of "yes" and "no".
  const WeightName classifier{"score", "cls.output"};
  if (checkpoint_.is_gguf() && weights().has_weight(classifier) && weights().rows_of(classifier, config_.width) == 2) {
    return difference_of_rows(weights().matrix(classifier, 2, config_.width), 0, 1);
  }
  return read_classifier(weights(), classifier, config_.width);
}

Model Decoder::finish(const LogitsStyle& style) {
  Norm last_norm = norm(checkpoint_.body_name(style.norm_module, "output_norm"));
  const Task task = checkpoint_.purpose().task;
  if (task != Task::Generate) {
    if (task == Task::Rerank) model_.score_head = read_score_head();
    weights().skip(checkpoint_.output_name());
    add(Normalize{kResidual, std::move(last_norm), kResidual});
    return finish_with_hidden_states();
  }
  keep_logit_rows();
  Linear output{vocabulary_matrix(checkpoint_.output_name(), embedding_name_)};
  if (style.bias) output.bias = weights().bias(checkpoint_.output_name(), vocabulary());
  add(Logits{kResidual, std::move(last_norm), std::move(output), style.softcap});
  return std::move(model_);
}

Model Decoder::finish_with_hidden_states() {
  keep_logit_rows();
  add(Output{kResidual});
  return std::move(model_);
}

}  // namespace tickwise
