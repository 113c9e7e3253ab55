#include "program/program.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace tickwise {
namespace {

std::int64_t values_of(const Matrix& matrix) {
  return std::int64_t{matrix.rows()} * matrix.columns();
}

// In the order of use: every expert widens its rows before any narrows them again.
template <class Visit>
void for_each_expert_product(const Op& op, const Visit& visit) {
  const auto* mixture = std::get_if<Experts>(&op);
  if (mixture == nullptr) return;
  for (const Experts::Expert& expert : mixture->experts) {
    visit(expert.up);
    visit(expert.gate);
  }
  for (const Experts::Expert& expert : mixture->experts) visit(expert.down);
}

std::int64_t values_of(const Norm& norm) {
  return std::ssize(norm.weight) + std::ssize(norm.bias);
}

std::int64_t values_of(const std::optional<Norm>& norm) {
  return norm ? values_of(*norm) : 0;
}

// An op's parameters outside its matrices.
std::int64_t vector_values_of(const Op& op) {
  std::int64_t values = std::visit(
      [](const auto& typed) -> std::int64_t {
        if constexpr (requires { typed.norm; }) return values_of(typed.norm);
        return 0;
      },
      op);
  const auto add_bias = [&](const Linear& linear) { values += std::ssize(linear.bias); };
  for_each_dense_product(op, add_bias);
  for_each_expert_product(op, add_bias);
  if (const auto* rope = std::get_if<RopeAndCache>(&op)) {
    values += values_of(rope->query_norm);
    if (rope->write) values += values_of(rope->write->key_norm) + values_of(rope->write->value_norm);
  } else if (const auto* attention = std::get_if<Attention>(&op)) {
    values += std::ssize(attention->sinks);
  } else if (const auto* embed = std::get_if<Embed>(&op)) {
    values += std::ssize(embed->token_types);
  } else if (const auto* delta = std::get_if<GatedDelta>(&op)) {
    values += std::ssize(delta->convolution) + std::ssize(delta->decay_rate) + std::ssize(delta->decay_bias);
  } else if (const auto* mixture = std::get_if<Experts>(&op)) {
    values += values_of(mixture->router_norm) + std::ssize(mixture->scales);
  }
  return values;
}

template <class Kind>
bool has_op(const Program& program) {
  return std::ranges::any_of(program.ops, [](const Op& op) { return std::holds_alternative<Kind>(op); });
}

}  // namespace

std::span<const float> Embed::type_row(bool second_text) const {
  const std::size_t width = table.columns();
  if (token_types.empty()) return {};
  return std::span(token_types).subspan(second_text && token_types.size() > width ? width : 0, width);
}

int Program::vocabulary() const {
  if (const auto* logits = std::get_if<Logits>(&ops.back())) return logits->linear.weight.rows();
  const auto* embed = std::get_if<Embed>(&ops.front());
  return embed != nullptr ? embed->table.rows() : 0;
}

int Program::output_width() const {
  if (const auto* output = std::get_if<Output>(&ops.back())) return slot_widths[output->input];
  return std::holds_alternative<Logits>(ops.back()) ? vocabulary() : 0;
}

bool Program::is_encoder() const {
  return has_op<BidirectionalAttention>(*this);
}

bool Program::is_recurrent() const {
  return has_op<GatedDelta>(*this);
}

std::optional<int> Program::position_limit() const {
  std::optional<int> limit;
  for (const Op& op : ops) {
    const auto* embed = std::get_if<Embed>(&op);
    if (embed == nullptr || !embed->positions) continue;
    limit = std::min(limit.value_or(embed->positions->rows()), embed->positions->rows());
  }
  return limit;
}

std::vector<const Matrix*> distinct_matrices(const Program& program) {
  std::vector<const Matrix*> distinct;
  std::set<Matrix::Identity> seen;
  const auto add = [&](const Matrix& matrix) {
    if (seen.insert(matrix.identity()).second) distinct.push_back(&matrix);
  };
  const auto add_weight = [&](const Linear& linear) { add(linear.weight); };
  for (const Op& op : program.ops) {
    if (const auto* embed = std::get_if<Embed>(&op)) {
      add(embed->table);
      if (embed->positions) add(*embed->positions);
    }
    for_each_dense_product(op, add_weight);
    for_each_expert_product(op, add_weight);
  }
  return distinct;
}

double ProgramCost::expected_weight_bytes(int tokens) const {
  const double still_idle = std::pow(1 - active_expert_share, std::max(tokens - 1, 0));
  return static_cast<double>(weight_bytes) + static_cast<double>(idle_expert_bytes) * (1 - still_idle);
}

ProgramCost cost_of(const Program& program) {
  ProgramCost cost;
  for (const Matrix* matrix : distinct_matrices(program)) cost.parameters += values_of(*matrix);
  std::int64_t* operations = &cost.operations_per_token;
  std::int64_t expert_bytes = 0;
  for (const Op& op : program.ops) {
    cost.parameters += vector_values_of(op);
    for_each_dense_product(op, [&](const Linear& linear) {
      *operations += 2 * values_of(linear.weight);
      cost.weight_bytes += linear.weight.bytes();
    });
    if (const auto* mixture = std::get_if<Experts>(&op)) {
      std::int64_t values = 0;
      std::int64_t bytes = 0;
      for_each_expert_product(op, [&](const Linear& linear) {
        values += values_of(linear.weight);
        bytes += linear.weight.bytes();
      });
      const std::int64_t active_bytes = bytes / std::ssize(mixture->experts) * mixture->active;
      *operations += 2 * values / std::ssize(mixture->experts) * mixture->active;
      cost.weight_bytes += active_bytes;
      cost.idle_expert_bytes += bytes - active_bytes;
      expert_bytes += bytes;
    } else if (const auto* attention = std::get_if<Attention>(&op)) {
      cost.operations_per_attended += 4 * program.slot_widths[attention->query];
    } else if (const auto* bidirectional = std::get_if<BidirectionalAttention>(&op)) {
      cost.operations_per_attended += 4 * program.slot_widths[bidirectional->query];
    } else if (const auto* delta = std::get_if<GatedDelta>(&op)) {
      *operations += delta->operations();
      cost.recurrent_bytes += std::int64_t{sizeof(float)} * delta->state_values();
    } else if (std::holds_alternative<KeepLogitRows>(op)) {
      operations = &cost.operations_per_logit_row;
    }
  }
  if (expert_bytes > 0) {
    cost.active_expert_share = 1 - static_cast<double>(cost.idle_expert_bytes) / static_cast<double>(expert_bytes);
  }
  for (const KvState& state : program.states) cost.kv_values_per_token += 2 * state.kv_heads * state.head_size;
  return cost;
}

}  // namespace tickwise
