#include "backends/cpu/encoded_rows.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/norm_task.h"

namespace tickwise::cpu {
namespace {

struct FormInfo {
  int columns;
  std::size_t bytes;
};

template <int... Forms>
constexpr std::array<FormInfo, kInputFormCount> describe(std::integer_sequence<int, Forms...> /*forms*/) {
  return {FormInfo{InputBlock<InputForm{Forms}>::kColumns, sizeof(InputBlock<InputForm{Forms}>)}...};
}

constexpr auto kForms = describe(std::make_integer_sequence<int, kInputFormCount>());

std::array<std::size_t, kInputFormCount> form_bytes(const Program& program, int max_tokens, bool has_bf16_dot) {
  std::array<std::size_t, kInputFormCount> bytes{};
  const auto make_room = [&](const Matrix& matrix, std::size_t rows) {
    const InputForm form = input_form(matrix.type, has_bf16_dot);
    std::size_t& most = bytes[static_cast<int>(form)];
    most = std::max(most, round_up(rows, kTileTokens) * EncodedRows::row_bytes(form, matrix.columns()));
  };
  for (const Matrix* matrix : distinct_matrices(program)) make_room(*matrix, max_tokens);
  for (const Op& op : program.ops) {
    const auto* mixture = std::get_if<Experts>(&op);
    if (mixture == nullptr) continue;
    // A token has a row with each of its experts, and each expert's rows start a new tile.
    const std::size_t routed = std::size_t{1} * max_tokens * mixture->active;
    const std::size_t rows = routed + (kTileTokens - 1) * std::min(routed, mixture->experts.size());
    for (const auto& [gate, up, down] : mixture->experts) {
      for (const Linear* linear : {&gate, &up, &down}) make_room(linear->weight, rows);
    }
  }
  return bytes;
}

// Every form's blocks end within this many columns.
std::size_t padded_columns(int columns) {
  return round_up(columns, std::ranges::max(kForms, {}, &FormInfo::columns).columns);
}

std::size_t widest_row(const Program& program) {
  int columns = 0;
  for (const Matrix* matrix : distinct_matrices(program)) columns = std::max(columns, matrix->columns());
  return padded_columns(columns);
}

}  // namespace

std::size_t EncodedRows::bytes_for(const Program& program, int max_tokens, int threads) {
  std::size_t most = 0;
  for (const bool has_bf16_dot : {false, true}) {
    std::size_t sum = 0;
    for (const std::size_t bytes : form_bytes(program, max_tokens, has_bf16_dot)) sum += bytes;
    most = std::max(most, sum);
  }
  return most + 2 * threads * widest_row(program) * sizeof(float);
}

std::size_t EncodedRows::row_bytes(InputForm form, int columns) {
  const FormInfo& info = kForms[static_cast<int>(form)];
  return divide_up(columns, info.columns) * info.bytes;
}

EncodedRows::EncodedRows(const Program& program, int max_tokens, const Kernels& kernels, int threads)
    : kernels_(kernels), staged_floats_(widest_row(program)), staged_(2 * threads * staged_floats_ * sizeof(float)) {
  const auto bytes = form_bytes(program, max_tokens, kernels.has_bf16_dot);
  for (int form = 0; form < kInputFormCount; ++form) forms_[form] = Buffer(bytes[form]);
}

void EncodedRows::encode(const Shape& shape, const float* values, const Norm* norm, int row, int thread) {
  const int columns = shape.columns;
  int padded = columns;
  for (int form = 0; form < kInputFormCount; ++form) {
    if (shape.forms[form]) padded = std::max(padded, static_cast<int>(round_up(columns, kForms[form].columns)));
  }
  float* staged = staged_.as<float>() + 2 * thread * staged_floats_;
  if (norm != nullptr) {
    kernels_.normalize(norm_task(*norm, columns), values, staged);
    values = staged;
  }
  if (shape.column_order != nullptr) {
    staged += staged_floats_;
    std::ranges::transform(*shape.column_order, staged, [values](int column) { return values[column]; });
    values = staged;
  }
  if (padded != columns) {
    if (values != staged) std::copy_n(values, columns, staged);
    std::fill(staged + columns, staged + padded, 0.0F);
    values = staged;
  }
  for (int form = 0; form < kInputFormCount; ++form) {
    if (!shape.forms[form]) continue;
    kernels_.encode[form](values, divide_up(columns, kForms[form].columns), at(InputForm{form}, columns, row));
  }
}

void EncodedRows::copy(const Shape& shape, int from_row, int to_row) {
  for (int form = 0; form < kInputFormCount; ++form) {
    if (!shape.forms[form]) continue;
    const std::byte* from = at(InputForm{form}, shape.columns, from_row);
    std::byte* to = at(InputForm{form}, shape.columns, to_row);
    const std::size_t block = kForms[form].bytes;
    const std::size_t end = kTileTokens * row_bytes(InputForm{form}, shape.columns);
    for (std::size_t offset = 0; offset < end; offset += kTileTokens * block)
      std::memcpy(to + offset, from + offset, block);
  }
}

std::byte* EncodedRows::at(InputForm form, int columns, int row) const {
  const auto index = static_cast<int>(form);
  return forms_[index].data() + row / kTileTokens * kTileTokens * row_bytes(form, columns) +
         row % kTileTokens * kForms[index].bytes;
}

}  // namespace tickwise::cpu
