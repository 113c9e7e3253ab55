#include "backends/ggml/ops/ops.h"

namespace tickwise::ggml {
namespace {

struct Routing {
  ggml_tensor* experts;  // I32 [active, rows]
  ggml_tensor* weights;  // [1, active, rows]
};

// Both forms are sequences of nodes that ggml fuses into one kernel. Its sort breaks an exact tie either way.
Routing route(Builder& builder, const Experts& op, ggml_tensor* logits) {
  Context& context = builder.context;
  const std::int64_t count = logits->ne[0];
  const int rows = builder.rows();
  ggml_tensor* scores = op.renormalize ? logits : ggml_soft_max(context, logits);
  ggml_tensor* experts = ggml_argsort_top_k(context, scores, op.active);
  ggml_tensor* weights = ggml_get_rows(context, ggml_reshape_3d(context, scores, 1, count, rows), experts);
  if (op.renormalize) {
    weights = ggml_soft_max(context, ggml_reshape_2d(context, weights, op.active, rows));
    weights = ggml_reshape_3d(context, weights, 1, op.active, rows);
  }
  builder.graph.add_step(weights);
  if (!op.scales.empty()) {
    ggml_tensor* scales = ggml_reshape_2d(context, builder.owner.weights.vector(op.scales), 1, count);
    scales = ggml_repeat_4d(context, scales, 1, count, rows, 1);
    weights = ggml_mul(context, weights, ggml_get_rows(context, scales, experts));
  }
  return {experts, weights};
}

}  // namespace

void lower(Builder& builder, const Experts& op) {
  Context& context = builder.context;
  ggml_tensor* input = builder.normalised(builder.slots[op.input], op.norm);
  ggml_tensor* router_input = op.router_norm ? builder.normalised(builder.slots[op.input], *op.router_norm) : input;
  const Routing routing = route(builder, op, builder.product(op.router, router_input));
  const auto product = [&](Weights::Role role, ggml_tensor* rows) {
    ggml_tensor* output = builder.multiplied(builder.owner.weights.experts(op, role), rows, routing.experts);
    ggml_tensor* biases = builder.owner.weights.expert_biases(op, role);
    return biases != nullptr ? ggml_add_id(context, output, biases, routing.experts) : output;
  };

  input = ggml_reshape_3d(context, input, input->ne[0], 1, builder.rows());
  ggml_tensor* gate = product(&Experts::Expert::gate, input);
  ggml_tensor* up = product(&Experts::Expert::up, input);
  ggml_tensor* outputs = product(&Experts::Expert::down, builder.activated(op.activation, gate, up));
  outputs = ggml_mul(context, outputs, routing.weights);

  // The views come first, so that the additions are neighbours, which ggml fuses.
  std::vector<ggml_tensor*> terms(op.active);
  for (int choice = 0; choice < op.active; ++choice) {
    terms[choice] =
        ggml_view_2d(context, outputs, outputs->ne[0], builder.rows(), outputs->nb[2], choice * outputs->nb[1]);
    builder.graph.add_step(terms[choice]);
  }
  ggml_tensor* sum = terms.front();
  for (int choice = 1; choice < op.active; ++choice) sum = ggml_add(context, sum, terms[choice]);
  builder.store(sum, op.output, op.accumulate);
}

}  // namespace tickwise::ggml
