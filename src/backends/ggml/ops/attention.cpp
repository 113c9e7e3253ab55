#include <algorithm>
#include <numeric>

#include "backends/ggml/ops/ops.h"

namespace tickwise::ggml {
namespace {

constexpr std::uint16_t kSeen = 0;
constexpr std::uint16_t kMasked = 0xFC00;  // Minus infinity in F16.

// [head size, heads, rows]
ggml_tensor* heads_of(Builder& builder, Slot slot, int size) {
  ggml_tensor* rows = builder.slots[slot];
  return ggml_reshape_3d(builder.context, rows, size, rows->ne[0] / size, builder.rows());
}

// One row for each token again, with every head filled up to `size`.
ggml_tensor* rows_of(Builder& builder, ggml_tensor* heads, int size) {
  heads = with_row_length(builder.context, heads, size);
  return ggml_reshape_2d(builder.context, heads, size * heads->ne[1], builder.rows());
}

// With a base of 1, ggml's angle is the position over a divisor, which can then be any.
ggml_tensor* rotated(Builder& builder, ggml_tensor* heads, std::optional<int> index) {
  if (!index) return heads;
  const Rope& rope = builder.program().ropes[*index];
  const int pairs = static_cast<int>(rope.frequencies.size());
  if (pairs == 0) return heads;
  ggml_tensor* divisors = builder.owner.weights.derived(&rope.frequencies, pairs, 1, [&rope] {
    std::vector<float> inverses = rope.frequencies;
    for (float& value : inverses) value = 1 / std::max(value, 1e-30F);
    return inverses;
  });
  ggml_tensor* positions =
      builder.row_input({"positions", {builder.only_logit_rows}}, 0, [](const Run&, int position) { return position; });
  const int mode = rope.pairing == Rope::Pairing::Halves ? GGML_ROPE_TYPE_NEOX : GGML_ROPE_TYPE_NORMAL;
  return ggml_rope_ext(builder.context, heads, positions, divisors, 2 * pairs, mode, /*n_ctx_orig=*/0, /*freq_base=*/1,
                       /*freq_scale=*/1, /*ext_factor=*/0, /*attn_factor=*/rope.scale, /*beta_fast=*/0,
                       /*beta_slow=*/0);
}

// What differs between attention over a pool and an encoder's.
struct AttentionTask {
  AttentionKind kind;
  bool is_causal = true;
  ggml_tensor* queries = nullptr;  // Like the keys and values, rows of heads of `size`.
  ggml_tensor* keys = nullptr;
  ggml_tensor* values = nullptr;
  int size = 0;
  const KvPool* pool = nullptr;  // Without one, the keys' and values' rows are the batch's.
  float scale = 1;
  float softcap = 0;
  ggml_tensor* sinks = nullptr;
};

// Adds the nodes of one group.
class GroupAttention {
 public:
  GroupAttention(Builder& builder, const AttentionTask& task, int index)
      : builder_(builder),
        context_(builder.context),
        task_(task),
        index_(index),
        layout_(builder.batch.attention.at(task.kind)),
        group_(layout_.groups[index]),
        sequences_(static_cast<int>(group_.members.size())) {}

  // A row for each query of each member, padding included.
  ggml_tensor* attend() {
    ggml_tensor* queries = task_.queries;
    if (!layout_.in_order) queries = ggml_get_rows(context_, queries, query_rows());
    queries = by_head(queries, group_.queries, sequences_);
    ggml_tensor* output = nullptr;
    if (task_.pool != nullptr && task_.pool->format.by_rows) {
      const std::int64_t pool_rows = task_.keys->ne[1];
      output = ggml_flash_attn_ext_rows(context_, queries, by_head(task_.keys, pool_rows, 1),
                                        by_head(task_.values, pool_rows, 1), mask(), seen_rows(), task_.scale, 0,
                                        task_.softcap);
    } else {
      ggml_tensor* keys = gathered(task_.keys);
      ggml_tensor* values = gathered(task_.values);
      output = ggml_flash_attn_ext(context_, queries, keys, values, mask(), task_.scale, 0, task_.softcap);
    }
    ggml_flash_attn_ext_add_sinks(output, task_.sinks);
    ggml_prec_set_acc(output, GGML_PREC_F32);
    return ggml_reshape_2d(context_, output, task_.queries->ne[0], group_.queries * sequences_);
  }

 private:
  // fill(group, row, values) is given this group of the batch that is being run.
  template <class Value, class FillGroup>
  ggml_tensor* input(std::string_view name, int columns, int rows, const FillGroup& fill) {
    const AttentionKind kind = task_.kind;
    return builder_.graph.input<Value>(
        {name, {kind.only_logit_rows, kind.window, index_}}, columns, rows,
        [fill, kind, index = index_](const BatchLayout& batch, int row, std::span<Value> values) {
          fill(batch.attention.at(kind).groups[index], row, values);
        });
  }

  // Padding repeats a member's last query.
  ggml_tensor* query_rows() {
    return input<int>("query rows", group_.queries * sequences_, 1,
                      [](const AttentionGroup& group, int, std::span<int> rows) {
                        auto next = rows.begin();
                        for (const Run& run : group.members) {
                          for (int i = 0; i < group.queries; ++i) *next++ = run.first_row + std::min(i, run.count - 1);
                        }
                      });
  }

  // [span, sequences]. Padding repeats a member's last position: a kernel may multiply a masked value by 0, and rows
  // that the sequence has not written may hold NaN.
  ggml_tensor* seen_rows() {
    return input<int>(
        "seen rows", group_.span, sequences_,
        [pool = task_.pool, window = task_.kind.window](const AttentionGroup& group, int member, std::span<int> rows) {
          const Run& run = group.members[member];
          for (int i = 0; i < group.span; ++i) {
            const int position = std::min(run.first_seen(window) + i, run.end_position() - 1);
            rows[i] = pool != nullptr ? pool->row_of(*run.segment, position) : run.first_row + position;
          }
        });
  }

  ggml_tensor* mask() {
    ggml_tensor* rows = input<std::uint16_t>(
        "mask", group_.span, group_.queries * sequences_,
        [is_causal = task_.is_causal, window = task_.kind.window](const AttentionGroup& group, int row,
                                                                  std::span<std::uint16_t> scores) {
          const Run& run = group.members[row / group.queries];
          const int own = is_causal ? std::min(row % group.queries, run.count - 1) : run.count - 1;
          const int end = run.first_position + own + 1 - run.first_seen(window);
          std::ranges::fill(scores, kMasked);
          std::fill(scores.begin() + (window > 0 ? std::max(0, end - window) : 0), scores.begin() + end, kSeen);
        });
    return ggml_reshape_4d(context_, rows, group_.span, group_.queries, 1, sequences_);
  }

  // [size, positions, heads, sequences], as the kernel takes them.
  ggml_tensor* by_head(ggml_tensor* rows, std::int64_t positions, int sequences) {
    ggml_tensor* heads = ggml_reshape_4d(context_, rows, task_.size, rows->ne[0] / task_.size, positions, sequences);
    return ggml_permute(context_, heads, 0, 2, 1, 3);
  }

  // ggml would widen F16 and Q8_0 rows to F32, but it copies integers as they are.
  ggml_tensor* gathered(ggml_tensor* source) {
    ggml_tensor* rows = ggml_reshape_1d(context_, seen_rows(), group_.span * sequences_);
    ggml_tensor* words = ggml_get_rows(context_, reinterpreted(context_, source, GGML_TYPE_I32), rows);
    return by_head(reinterpreted(context_, words, source->type), group_.span, sequences_);
  }

  Builder& builder_;
  Context& context_;
  const AttentionTask& task_;
  int index_;
  const AttentionLayout& layout_;
  const AttentionGroup& group_;
  int sequences_;
};

// Where each of the batch's rows lies among the groups' results.
ggml_tensor* attended_rows(Builder& builder, AttentionKind kind) {
  return builder.graph.input<int>({"attended rows", {kind.only_logit_rows, kind.window}}, builder.rows(), 1,
                                  [kind](const BatchLayout& batch, int, std::span<int> rows) {
                                    std::ranges::fill(rows, 0);
                                    int first = 0;
                                    for (const AttentionGroup& group : batch.attention.at(kind).groups) {
                                      for (const Run& run : group.members) {
                                        std::iota(rows.begin() + run.first_row,
                                                  rows.begin() + run.first_row + run.count, first);
                                        first += group.queries;
                                      }
                                    }
                                  });
}

void attend(Builder& builder, const AttentionTask& task, int head_size, Slot output) {
  const AttentionLayout& layout = builder.batch.attention.at(task.kind);
  std::vector<ggml_tensor*> results(layout.groups.size());
  for (int index = 0; index < std::ssize(results); ++index)
    results[index] = GroupAttention(builder, task, index).attend();
  ggml_tensor* rows = joined(builder.context, results, 1);
  if (!layout.in_order) rows = ggml_get_rows(builder.context, rows, attended_rows(builder, task.kind));
  ggml_tensor* heads = ggml_reshape_3d(builder.context, rows, task.size, rows->ne[0] / task.size, builder.rows());
  builder.store(with_row_length(builder.context, heads, head_size), output, false);
}

}  // namespace

void lower(Builder& builder, const RopeAndCache& op) {
  const int size = builder.program().states[op.state].head_size;
  ggml_tensor* queries = builder.normalised(heads_of(builder, op.query, size), op.query_norm);
  builder.store(rotated(builder, queries, op.rope), op.query, false);
  if (!op.write) return;

  const KvPool& pool = builder.owner.pools.kv(op.state);
  ggml_tensor* written =
      builder.row_input({"written rows", {pool.ring_positions}}, pool.spare_row(),
                        [&pool](const Run& run, int position) { return pool.row_of(*run.segment, position); });
  const auto write = [&](ggml_tensor* target, ggml_tensor* heads) {
    builder.graph.add_step(ggml_set_rows(builder.context, target, rows_of(builder, heads, pool.format.size), written));
  };
  write(pool.keys,
        rotated(builder, builder.normalised(heads_of(builder, op.write->key, size), op.write->key_norm), op.rope));
  write(pool.values, builder.normalised(heads_of(builder, op.write->value, size), op.write->value_norm));
}

void lower(Builder& builder, const Attention& op) {
  const KvState& state = builder.program().states[op.state];
  const KvPool& pool = builder.owner.pools.kv(op.state);
  const AttentionTask task{.kind = {builder.only_logit_rows, state.window},
                           .queries = rows_of(builder, heads_of(builder, op.query, state.head_size), pool.format.size),
                           .keys = pool.keys,
                           .values = pool.values,
                           .size = pool.format.size,
                           .pool = &pool,
                           .scale = op.scale,
                           .softcap = op.softcap,
                           .sinks = op.sinks.empty() ? nullptr : builder.owner.weights.vector(op.sinks)};
  attend(builder, task, state.head_size, op.output);
}

void lower(Builder& builder, const BidirectionalAttention& op) {
  const int heads = builder.program().slot_widths[op.query] / op.head_size;
  const int size = choose_head_format(builder.owner.device, {GGML_TYPE_F16, op.head_size, heads, heads}).size;
  const auto padded = [&](Slot slot) { return rows_of(builder, heads_of(builder, slot, op.head_size), size); };
  const AttentionTask task{.is_causal = false,
                           .queries = padded(op.query),
                           .keys = ggml_cast(builder.context, padded(op.key), GGML_TYPE_F16),
                           .values = ggml_cast(builder.context, padded(op.value), GGML_TYPE_F16),
                           .size = size,
                           .scale = op.scale};
  attend(builder, task, op.head_size, op.output);
}

}  // namespace tickwise::ggml
