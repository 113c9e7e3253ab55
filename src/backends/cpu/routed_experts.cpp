#include "backends/cpu/routed_experts.h"

#include <algorithm>
#include <cmath>

namespace tickwise::cpu {
namespace {

// The most that any of a program's mixtures needs.
struct Room {
  std::size_t routed_rows = 0;
  std::size_t floats = 0;
};

Room room_for(const Program& program, std::size_t max_tokens) {
  Room room;
  for (const Op& op : program.ops) {
    const auto* mixture = std::get_if<Experts>(&op);
    if (mixture == nullptr) continue;
    const Matrix& down = mixture->experts.front().down.weight;
    const std::size_t rows = max_tokens * mixture->active;
    room.routed_rows = std::max(room.routed_rows, rows);
    room.floats = std::max({room.floats, max_tokens * stride_for(mixture->router.weight.rows()),
                            rows * stride_for(std::max(down.rows(), down.columns()))});
  }
  return room;
}

}  // namespace

std::size_t RoutedExperts::scratch_bytes(const Program& program, int max_tokens) {
  const Room room = room_for(program, max_tokens);
  std::size_t bytes =
      room.floats * sizeof(float) + room.routed_rows * (sizeof(Choice) + sizeof(WeightedRow) + sizeof(RoutedRow));
  for (const Op& op : program.ops) {
    const auto* mixture = std::get_if<Experts>(&op);
    if (mixture != nullptr) bytes += 3 * mixture->experts.size() * (sizeof(Product) + sizeof(EncodedRows::Shape));
  }
  return bytes;
}

RoutedExperts::RoutedExperts(const Program& program, int max_tokens, const Weights& weights, const Kernels& kernels,
                             Products& products, ThreadPool& pool)
    : kernels_(kernels), products_(products), pool_(pool) {
  const Room room = room_for(program, max_tokens);
  floats_ = Buffer(room.floats * sizeof(float));
  choices_.resize(room.routed_rows);
  terms_.resize(room.routed_rows);
  routed_rows_.resize(room.routed_rows);
  for (const Op& op : program.ops) {
    const auto* mixture = std::get_if<Experts>(&op);
    if (mixture != nullptr) layers_.emplace(mixture, look_up(*mixture, weights));
  }
}

RoutedExperts::Layer RoutedExperts::look_up(const Experts& op, const Weights& weights) const {
  const auto add = [&](Stage& stage, const Product& product) {
    stage.products.push_back(product);
    stage.inputs.push_back(products_.input_shape({&product, 1}));
  };
  Layer layer = {.router = product_of(weights, op.router, {floats_.as<float>(), stride_for(op.router.weight.rows())})};
  const bool together = std::ranges::all_of(op.experts, [](const Experts::Expert& expert) {
    return expert.gate.weight.column_order() == expert.up.weight.column_order();
  });
  layer.widen.resize(together ? 1 : 2);
  for (const auto& [gate, up, down] : op.experts) {
    Product widen = product_of(weights, gate, {});
    widen.activation = op.activation;
    gate_with(widen, weights, up);
    const std::vector<Product> parts = together ? std::vector{widen} : one_by_one(widen);
    for (std::size_t part = 0; part < parts.size(); ++part) add(layer.widen[part], parts[part]);
    add(layer.narrow, product_of(weights, down, {}));
  }
  return layer;
}

void RoutedExperts::run(const Experts& op, Rows input, int tokens, Rows output) {
  Layer& layer = layers_.at(&op);
  const Matrix& down = op.experts.front().down.weight;
  const Rows hidden = {floats_.as<float>(), stride_for(down.columns())};
  const Rows results = {floats_.as<float>(), stride_for(down.rows())};

  products_.run(input, tokens, op.router_norm ? &*op.router_norm : &op.norm, {&layer.router, 1});
  pool_.parallel_for(tokens, [&](int token, int /*thread*/) { choose(op, layer.router.output[token], token); });
  sort_by_expert(op, tokens, results);
  for (Stage& stage : layer.widen) {
    gather(op, stage, input, tokens);
    multiply(stage, hidden);
  }
  encode_hidden(layer.narrow, hidden, tokens * op.active);
  multiply(layer.narrow, results);
  pool_.parallel_for(tokens, [&](int token, int /*thread*/) {
    kernels_.sum_rows(&terms_[token * op.active], op.active, down.rows(), op.accumulate, output[token]);
  });
}

// Gives `active` different experts whatever the logits hold, NaN included.
void RoutedExperts::choose(const Experts& op, const float* logits, int token) {
  const auto experts = static_cast<int>(op.experts.size());
  const std::span chosen(&choices_[token * op.active], op.active);
  // The best so far, in order. Only a larger logit passes another, so a tie goes to the lower id.
  for (int expert = 0; expert < experts; ++expert) {
    int place = std::min(expert, op.active);
    for (; place > 0 && logits[expert] > chosen[place - 1].logit; --place) {
      if (place < op.active) chosen[place] = chosen[place - 1];
    }
    if (place < op.active) chosen[place] = {expert, logits[expert], 0};
  }
  const float highest = chosen.front().logit;
  std::ranges::sort(chosen, {}, &Choice::expert);
  float total = 0;
  if (op.renormalize) {
    for (const Choice& choice : chosen) total += std::exp(choice.logit - highest);
  } else {
    for (int expert = 0; expert < experts; ++expert) total += std::exp(logits[expert] - highest);
  }
  for (int i = 0; i < op.active; ++i) {
    const float scale = op.scales.empty() ? 1 : op.scales[chosen[i].expert];
    terms_[token * op.active + i].weight = std::exp(chosen[i].logit - highest) / total * scale;
  }
}

// A counting sort.
void RoutedExperts::sort_by_expert(const Experts& op, int tokens, Rows results) {
  const std::span choices = std::span(choices_).first(tokens * op.active);
  expert_rows_.assign(op.experts.size(), 0);
  for (Choice& choice : choices) choice.routed_row = expert_rows_[choice.expert]++;
  first_rows_.clear();
  int routed = 0;
  int encoded = 0;
  for (int expert = 0; expert < std::ssize(expert_rows_); ++expert) {
    const int rows = expert_rows_[expert];
    first_rows_.push_back(routed);
    for (int row = 0; row < rows; ++row) routed_rows_[routed++] = {expert, encoded + row};
    encoded += static_cast<int>(round_up(rows, kTileTokens));
  }
  for (std::size_t i = 0; i < choices.size(); ++i) {
    choices[i].routed_row += first_rows_[choices[i].expert];
    terms_[i].values = results[choices[i].routed_row];
  }
}

// A token is encoded for its first expert, and copied for the others that read the same encoding.
void RoutedExperts::gather(const Experts& op, const Stage& stage, Rows input, int tokens) {
  pool_.parallel_for(tokens, [&](int token, int thread) {
    const RoutedRow& first = routed_rows_[choices_[token * op.active].routed_row];
    for (int choice = 0; choice < op.active; ++choice) {
      const RoutedRow& row = routed_rows_[choices_[token * op.active + choice].routed_row];
      const EncodedRows::Shape& shape = stage.inputs[row.expert];
      if (choice > 0 && shape == stage.inputs[first.expert]) {
        products_.encoded().copy(shape, first.encoded_row, row.encoded_row);
      } else {
        products_.encoded().encode(shape, input[token], &op.norm, row.encoded_row, thread);
      }
    }
  });
}

void RoutedExperts::encode_hidden(const Stage& stage, Rows hidden, int rows) {
  pool_.parallel_for(rows, [&](int row, int thread) {
    const auto [expert, encoded_row] = routed_rows_[row];
    products_.encoded().encode(stage.inputs[expert], hidden[row], nullptr, encoded_row, thread);
  });
}

void RoutedExperts::multiply(Stage& stage, Rows output) {
  groups_.clear();
  for (std::size_t expert = 0; expert < expert_rows_.size(); ++expert) {
    if (expert_rows_[expert] == 0) continue;
    Product& product = stage.products[expert];
    product.output = {output[first_rows_[expert]], output.stride};
    groups_.push_back({routed_rows_[first_rows_[expert]].encoded_row, expert_rows_[expert], {&product, 1}});
  }
  products_.multiply(groups_);
}

}  // namespace tickwise::cpu
