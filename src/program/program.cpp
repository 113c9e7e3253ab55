#include "program/program.h"

#include <cstring>
#include <set>

#include "formats/quantize.h"

namespace tickwise {
namespace {

std::int64_t values_of(const Matrix& matrix) {
  return std::int64_t{matrix.rows()} * matrix.columns();
}

}  // namespace

void Matrix::read_row(int row, std::byte* out) const {
  const std::size_t stored_bytes = row_bytes(tensor.type, columns());
  const std::byte* stored = tensor.bytes.data() + row * stored_bytes;
  if (type == tensor.type) {
    std::memcpy(out, stored, stored_bytes);
    return;
  }
  std::vector<float> values(columns());
  dequantize_row(tensor.type, stored, values);
  quantize_row(type, values, out);
}

std::vector<const Matrix*> distinct_matrices(const Program& program) {
  std::vector<const Matrix*> distinct;
  std::set<Matrix::Identity> seen;
  const auto add = [&](const Matrix& matrix) {
    if (seen.insert(matrix.identity()).second) distinct.push_back(&matrix);
  };
  for (const Op& op : program.ops) {
    if (const auto* embed = std::get_if<Embed>(&op)) add(embed->table);
    for_each_product(op, add);
  }
  return distinct;
}

ProgramCost cost_of(const Program& program) {
  ProgramCost cost;
  for (const Matrix* matrix : distinct_matrices(program)) {
    cost.parameters += values_of(*matrix);
    cost.weight_bytes += matrix->rows() * row_bytes(matrix->type, matrix->columns());
  }
  std::int64_t* operations = &cost.operations_per_token;
  for (const Op& op : program.ops) {
    for_each_product(op, [&](const Matrix& matrix) { *operations += 2 * values_of(matrix); });
    if (std::holds_alternative<KeepLogitRows>(op)) operations = &cost.operations_per_logit_row;
    if (const auto* attention = std::get_if<Attention>(&op)) {
      cost.operations_per_attended += 4 * program.slot_widths[attention->query];
    }
  }
  for (const KvState& state : program.states) cost.kv_values_per_token += 2 * state.kv_heads * state.head_size;
  return cost;
}

}  // namespace tickwise
