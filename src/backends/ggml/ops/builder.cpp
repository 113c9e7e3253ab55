#include "backends/ggml/ops/builder.h"

#include <algorithm>

namespace tickwise::ggml {

void Builder::store(ggml_tensor* values, Slot slot, bool accumulate) {
  if (values->ne[0] != program().slot_widths[slot] || values->ne[1] != rows()) {
    values = ggml_reshape_2d(context, values, program().slot_widths[slot], rows());
  }
  slots[slot] = accumulate ? ggml_add(context, values, slots[slot]) : values;
}

ggml_tensor* Builder::normalised(ggml_tensor* values, const Norm& norm) {
  values = (norm.kind == Norm::Kind::Rms ? ggml_rms_norm : ggml_norm)(context, values, norm.epsilon);
  if (!norm.weight.empty()) values = ggml_mul(context, values, owner.weights.vector(norm.weight));
  return norm.bias.empty() ? values : ggml_add(context, values, owner.weights.vector(norm.bias));
}

ggml_tensor* Builder::multiplied(const Pieces& weights, ggml_tensor* input, ggml_tensor* experts) {
  std::vector<ggml_tensor*> products;
  for (ggml_tensor* piece : weights) {
    products.push_back(experts != nullptr ? ggml_mul_mat_id(context, piece, input, experts)
                                          : ggml_mul_mat(context, piece, input));
    // Vulkan would sum in F16, which some models overflow. On CUDA, this would turn F16 weights into F32 in each step.
    if (!owner.device.is_cuda()) ggml_prec_set_acc(products.back(), GGML_PREC_F32);
  }
  return joined(context, products, 0);
}

// ggml gathers only whole rows, so the columns are made rows for it.
ggml_tensor* Builder::reordered(ggml_tensor* input, const std::vector<int>& order) {
  if (last_reordered_.input == input && last_reordered_.order == &order) return last_reordered_.result;
  const auto transposed = [this](ggml_tensor* matrix) {
    if (ggml_is_vector(matrix) || matrix->ne[0] == 1)
      return ggml_reshape_2d(context, matrix, matrix->ne[1], matrix->ne[0]);
    return ggml_cont(context, ggml_transpose(context, matrix));
  };
  ggml_tensor* columns = transposed(input);
  last_reordered_ = {input, &order, transposed(ggml_get_rows(context, columns, owner.weights.column_order(order)))};
  return last_reordered_.result;
}

ggml_tensor* Builder::product(const Linear& linear, ggml_tensor* input) {
  if (const ColumnOrder& order = linear.weight.column_order()) input = reordered(input, *order);
  ggml_tensor* output = multiplied(owner.weights.matrix(linear.weight), input);
  return linear.bias.empty() ? output : ggml_add(context, output, owner.weights.vector(linear.bias));
}

ggml_tensor* Builder::activated(const Activation& activation, ggml_tensor* gate, ggml_tensor* up) {
  switch (activation.kind) {
    case Activation::Kind::Silu:
      return up != nullptr ? ggml_swiglu_split(context, gate, up) : ggml_silu(context, gate);
    case Activation::Kind::Gelu:
      return up != nullptr ? ggml_geglu_erf_split(context, gate, up) : ggml_gelu_erf(context, gate);
    case Activation::Kind::GeluTanh:
      return up != nullptr ? ggml_geglu_split(context, gate, up) : ggml_gelu(context, gate);
    case Activation::Kind::ClampedSwiglu:
      break;
  }
  if (up == nullptr) up = ggml_fill(context, gate, 1);
  return ggml_swiglu_oai(context, gate, up, activation.alpha, activation.limit);
}

ggml_tensor* Builder::row_input(const Graph::InputName& name, int padding,
                                const std::function<int(const Run&, int)>& value) {
  return graph.input<int>(name, rows(), 1,
                          [value, padding, kept = only_logit_rows](const BatchLayout& now, int, std::span<int> values) {
                            std::ranges::fill(values, padding);
                            for (const Run& run : now.rows(kept).runs) {
                              for (int i = 0; i < run.count; ++i)
                                values[run.first_row + i] = value(run, run.first_position + i);
                            }
                          });
}

}  // namespace tickwise::ggml
