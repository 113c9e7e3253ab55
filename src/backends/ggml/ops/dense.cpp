#include <algorithm>

#include "backends/ggml/ops/ops.h"
#include "base/error.h"

namespace tickwise::ggml {

void lower(Builder& builder, const Embed& /*op*/) {
  fail(Status::Unimplemented, "embeddings are looked up on the host, not on {}", builder.owner.device.label());
}

void lower(Builder& builder, const Project& op) {
  ggml_tensor* input = builder.normalised(builder.slots[op.input], op.norm);
  for (const Project::Target& target : op.targets)
    builder.store(builder.product(target.linear, input), target.output, target.accumulate);
}

void lower(Builder& builder, const Normalize& op) {
  ggml_tensor* runs = builder.slots[op.input];
  if (const std::int64_t size = std::ssize(op.norm.weight); size > 0 && size != runs->ne[0]) {
    runs = ggml_reshape_3d(builder.context, runs, size, runs->ne[0] / size, builder.rows());
  }
  builder.store(builder.normalised(runs, op.norm), op.output, op.accumulate);
  if (op.scale != 1) builder.slots[op.output] = ggml_scale(builder.context, builder.slots[op.output], op.scale);
}

void lower(Builder& builder, const Deinterleave& op) {
  ggml_tensor* input = builder.slots[op.input];
  const std::size_t run_bytes = op.run * sizeof(float);
  for (const int half : {0, 1}) {
    ggml_tensor* runs = ggml_view_3d(builder.context, input, op.run, input->ne[0] / op.run / 2, builder.rows(),
                                     2 * run_bytes, input->nb[1], half * run_bytes);
    builder.store(ggml_cont(builder.context, runs), half == 0 ? op.even : op.odd, false);
  }
}

void lower(Builder& builder, const Gate& op) {
  ggml_tensor* gate = ggml_sigmoid(builder.context, builder.slots[op.gate]);
  builder.store(ggml_mul(builder.context, builder.slots[op.input], gate), op.output, op.accumulate);
}

void lower(Builder& builder, const Mlp& op) {
  ggml_tensor* input = builder.normalised(builder.slots[op.input], op.norm);
  ggml_tensor* gate = builder.product(op.gate, input);
  ggml_tensor* up = nullptr;
  if (const auto* linear = std::get_if<Linear>(&op.up)) {
    up = builder.product(*linear, input);
  } else if (const auto* columns = std::get_if<Columns>(&op.up)) {
    ggml_tensor* whole = builder.slots[columns->slot];
    up = ggml_cont(builder.context, ggml_view_2d(builder.context, whole, gate->ne[0], builder.rows(), whole->nb[1],
                                                 columns->first * sizeof(float)));
  }
  builder.store(builder.product(op.down, builder.activated(op.activation, gate, up)), op.output, op.accumulate);
}

void lower(Builder& builder, const KeepLogitRows& op) {
  builder.only_logit_rows = true;
  if (builder.rows() == 0 || builder.batch.keeps_all_rows()) return;
  ggml_tensor* kept = builder.graph.input<int>({"kept rows", {}}, builder.rows(), 1,
                                               [](const BatchLayout& batch, int, std::span<int> rows) {
                                                 std::ranges::fill(rows, 0);
                                                 auto next = rows.begin();
                                                 for (const Run& run : batch.all_rows.runs) {
                                                   for (int i = 0; i < run.segment->logit_rows; ++i)
                                                     *next++ = run.first_row + run.segment->first_logit_row() + i;
                                                 }
                                               });
  for (const Slot slot : op.slots) builder.slots[slot] = ggml_get_rows(builder.context, builder.slots[slot], kept);
}

void lower(Builder& builder, const Logits& op) {
  ggml_tensor* logits = builder.product(op.linear, builder.normalised(builder.slots[op.input], op.norm));
  if (op.softcap != 0) {
    logits = ggml_tanh(builder.context, ggml_scale(builder.context, logits, 1 / op.softcap));
    logits = ggml_scale(builder.context, logits, op.softcap);
  }
  builder.graph.set_result(logits);
}

void lower(Builder& builder, const Output& op) {
  builder.graph.set_result(builder.slots[op.input]);
}

}  // namespace tickwise::ggml
