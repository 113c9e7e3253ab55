#include "models/decoder.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace tickwise {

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

void Decoder::embed(float scale, const std::string& module, std::optional<Matrix> positions) {
  embedding_name_ = checkpoint_.body_name(module, "token_embd");
  add(Embed{vocabulary_matrix(embedding_name_, checkpoint_.output_name()), kResidual, scale, std::move(positions)});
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
  const auto last_write = std::find_if(ops.rbegin(), ops.rend(), [](const Op& op) {
    const auto* rotate = std::get_if<RopeAndCache>(&op);
    return rotate != nullptr && rotate->write;
  });
  KeepLogitRows keep{lasting_slots_};
  keep.slots.push_back(std::get<RopeAndCache>(*last_write).query);
  ops.insert(last_write.base(), std::move(keep));
}

Model Decoder::finish(const LogitsStyle& style) {
  keep_logit_rows();
  Norm last_norm = norm(checkpoint_.body_name(style.norm_module, "output_norm"));
  Linear output{vocabulary_matrix(checkpoint_.output_name(), embedding_name_)};
  if (style.bias) output.bias = weights().bias(checkpoint_.output_name(), vocabulary());
  add(Logits{kResidual, std::move(last_norm), std::move(output), style.softcap});
  return std::move(model_);
}

}  // namespace tickwise
