#include <algorithm>
#include <cmath>

#include "backends/ggml/ops/ops.h"

namespace tickwise::ggml {
namespace {

using Member = RecurrentGroup::Member;

// One of a group's two passes: through the firm tokens, or through the tentative ones.
struct Pass {
  bool is_firm = true;

  int tokens(const RecurrentGroup& group) const { return is_firm ? group.firm : group.tentative; }
  int first(const Member& member) const { return is_firm ? member.settled : member.firm_end(); }
  int end(const Member& member) const { return is_firm ? member.firm_end() : member.run.end_position(); }
};

constexpr Pass kPasses[] = {{true}, {false}};

// Adds the nodes of one group. Its tokens' inputs are drawn from one table: the batch's rows, a row of zeros, and for
// each member the kept rows of the positions before its segment.
class GroupRecurrence {
 public:
  GroupRecurrence(Builder& builder, const GatedDelta& op, int index)
      : builder_(builder),
        context_(builder.context),
        op_(op),
        pools_(builder.owner.pools),
        pool_(pools_.recurrent(op)),
        index_(index),
        group_(builder.batch.recurrent[index]),
        sequences_(static_cast<int>(group_.members.size())) {}

  // Appends each pass's outputs: a row for each token of each member, padding included.
  void run(ggml_tensor* fresh, std::vector<ggml_tensor*>& outputs) {
    ggml_tensor* table = ggml_get_rows(context_, pool_.inputs, kept_rows());
    if (fresh != nullptr) table = ggml_concat(context_, fresh, table, 1);
    const int size = pool_.head_size;
    const int heads = op_.value_heads;
    ggml_tensor* matrices = ggml_get_rows(context_, pool_.matrices, slot_rows(true));
    for (const Pass pass : kPasses) {
      const int rows = pass.tokens(group_) * sequences_;
      if (rows == 0) continue;
      ggml_tensor* result = recur(pass, table, ggml_reshape_4d(context_, matrices, size, size, heads, sequences_));
      // The result is the outputs and then the matrices. Copies free it early, and start at an aligned address.
      if (pass.is_firm) {
        matrices = ggml_view_2d(context_, result, pool_.matrices->ne[0], sequences_, pool_.matrices->nb[1],
                                rows * result->nb[1]);
        if (group_.tentative > 0) matrices = ggml_cont(context_, matrices);
        builder_.graph.add_step(ggml_set_rows(context_, pool_.matrices, matrices, slot_rows(false)));
      }
      if (fresh == nullptr) continue;
      outputs.push_back(ggml_cont(context_, ggml_view_2d(context_, result, size * heads, rows, result->nb[1], 0)));
      builder_.graph.add_step(outputs.back());
    }
  }

 private:
  // One row of values. fill(batch, group, values) is given this group of the batch that is being run.
  template <class Value, class FillGroup>
  ggml_tensor* input(std::string_view name, bool variant, int count, const FillGroup& fill) {
    return builder_.graph.input<Value>({name, {index_, variant}}, count, 1,
                                       [fill, index = index_](const BatchLayout& batch, int, std::span<Value> values) {
                                         fill(batch, batch.recurrent[index], values.begin());
                                       });
  }

  // Matrices that stand at position 0 are read as zeros, whatever their slot holds.
  ggml_tensor* slot_rows(bool to_read) {
    return input<int>(
        "slot rows", to_read, sequences_,
        [to_read, zeros = pools_.zero_matrices_row()](const BatchLayout&, const RecurrentGroup& group, auto next) {
          for (const Member& member : group.members)
            *next++ = to_read && member.settled == 0 ? zeros : member.run.segment->state_slot;
        });
  }

  ggml_tensor* kept_rows() {
    const int before = pools_.history() + group_.replayed;
    return input<int>("kept inputs", false, 1 + before * sequences_,
                      [&pools = pools_, before](const BatchLayout&, const RecurrentGroup& group, auto next) {
                        *next++ = pools.zero_input_row();
                        for (const auto& [run, settled] : group.members) {
                          for (int position = run.first_position - before; position < run.first_position; ++position) {
                            const bool is_kept = position >= std::max(0, settled - pools.history());
                            *next++ =
                                is_kept ? pools.input_row(run.segment->state_slot, position) : pools.zero_input_row();
                          }
                        }
                      });
  }

  // For each member, the table's rows of the pass's tokens and of those that their convolution reaches back to.
  ggml_tensor* table_rows(Pass pass) {
    const int history = pools_.history();
    return input<int>(
        "table rows", pass.is_firm, (history + pass.tokens(group_)) * sequences_,
        [pass, history](const BatchLayout& batch, const RecurrentGroup& group, auto next) {
          const int zeros = batch.all_rows.padded;
          int kept_end = zeros + 1;
          for (const Member& member : group.members) {
            kept_end += history + group.replayed;
            for (int i = -history; i < pass.tokens(group); ++i) {
              const int position = pass.first(member) + i;
              const int offset = position - member.run.first_position;
              *next++ = position >= pass.end(member) ? zeros : (offset < 0 ? kept_end : member.run.first_row) + offset;
            }
          }
        });
  }

  // Padding is the row of zeros: with no strength and a retention of 1, it leaves the matrices as they are.
  ggml_tensor* recur(Pass pass, ggml_tensor* table, ggml_tensor* matrices) {
    const int tokens = pass.tokens(group_);
    const int history = pools_.history();
    ggml_tensor* inputs = ggml_get_rows(context_, table, table_rows(pass));
    // [count, tokens, sequences], from `back` tokens earlier.
    const auto columns = [&](int first, int count, int back) {
      return ggml_view_3d(context_, inputs, count, tokens, sequences_, inputs->nb[1],
                          (history + tokens) * inputs->nb[1], (history - back) * inputs->nb[1] + first * sizeof(float));
    };
    const auto per_head = [&](int first) {
      return ggml_cont_4d(context_, columns(first, op_.value_heads, 0), 1, op_.value_heads, tokens, sequences_);
    };

    ggml_tensor* mixed = nullptr;
    for (int tap = 0; tap < op_.taps; ++tap) {
      ggml_tensor* term = ggml_mul(context_, columns(0, op_.channels(), op_.taps - 1 - tap), tap_weights(tap));
      mixed = mixed == nullptr ? term : ggml_add(context_, mixed, term);
    }
    mixed = ggml_silu(context_, mixed);
    const auto heads = [&](int first, int size, int count) {
      return ggml_cont(context_, ggml_view_4d(context_, mixed, size, count, tokens, sequences_, size * sizeof(float),
                                              mixed->nb[1], mixed->nb[2], first * sizeof(float)));
    };

    const int key_width = op_.key_heads * op_.key_size;
    // The kernel divides by the root of its own head size, where the op asks for that of the keys'.
    const float query_length = std::sqrt(static_cast<float>(pool_.head_size) / static_cast<float>(op_.key_size));
    ggml_tensor* queries = unit_heads(heads(0, op_.key_size, op_.key_heads), query_length);
    ggml_tensor* keys = unit_heads(heads(key_width, op_.key_size, op_.key_heads), 1);
    ggml_tensor* values =
        with_row_length(context_, heads(2 * key_width, op_.value_size, op_.value_heads), pool_.head_size);
    ggml_tensor* strengths = per_head(op_.channels());
    ggml_tensor* retentions = per_head(op_.channels() + op_.value_heads);
    return ggml_gated_delta_net(context_, queries, keys, values, retentions, strengths, matrices, 1);
  }

  ggml_tensor* tap_weights(int tap) {
    return builder_.owner.weights.derived(&op_.convolution[tap], op_.channels(), 1, [&op = op_, tap] {
      std::vector<float> weights(op.channels());
      for (int channel = 0; channel < op.channels(); ++channel)
        weights[channel] = op.convolution[channel * op.taps + tap];
      return weights;
    });
  }

  // Queries or keys of this length, as the kernel takes them. It shares key heads in tiles, so groups are repeated.
  ggml_tensor* unit_heads(ggml_tensor* heads, float length) {
    // ggml's own L2 norm puts its epsilon elsewhere.
    const auto size = static_cast<float>(op_.key_size);
    heads =
        ggml_scale(context_, ggml_rms_norm(context_, heads, GatedDelta::kUnitEpsilon / size), length / std::sqrt(size));
    heads = with_row_length(context_, heads, pool_.head_size);
    const int repeats = op_.value_heads / op_.key_heads;
    if (op_.sharing == GatedDelta::Sharing::Tiled || repeats == 1) return heads;
    const std::int64_t tokens = heads->ne[2];
    heads = ggml_reshape_4d(context_, heads, pool_.head_size, 1, op_.key_heads, tokens * sequences_);
    heads = ggml_repeat_4d(context_, heads, pool_.head_size, repeats, op_.key_heads, tokens * sequences_);
    return ggml_reshape_4d(context_, heads, pool_.head_size, op_.value_heads, tokens, sequences_);
  }

  Builder& builder_;
  Context& context_;
  const GatedDelta& op_;
  const Pools& pools_;
  const RecurrentPool& pool_;
  int index_;
  const RecurrentGroup& group_;
  int sequences_;
};

// The batch's rows as RecurrentPool::inputs keeps them.
ggml_tensor* fresh_inputs(Builder& builder, const GatedDelta& op) {
  Context& context = builder.context;
  ggml_tensor* intervals = ggml_add(context, builder.slots[op.decay], builder.owner.weights.vector(op.decay_bias));
  ggml_tensor* retentions =
      ggml_mul(context, ggml_softplus(context, intervals), builder.owner.weights.vector(op.decay_rate));
  ggml_tensor* const parts[] = {builder.slots[op.input], ggml_sigmoid(context, builder.slots[op.strength]), retentions};
  return joined(context, parts, 0);
}

// Where each of the batch's rows lies among the passes' outputs.
ggml_tensor* recurred_rows(Builder& builder) {
  return builder.graph.input<int>(
      {"recurred rows", {}}, builder.rows(), 1, [](const BatchLayout& batch, int, std::span<int> rows) {
        std::ranges::fill(rows, 0);
        int first = 0;
        for (const RecurrentGroup& group : batch.recurrent) {
          for (const Pass pass : kPasses) {
            for (const Member& member : group.members) {
              const Run& run = member.run;
              for (int position = std::max(pass.first(member), run.first_position); position < pass.end(member);
                   ++position)
                rows[run.first_row + position - run.first_position] = first + position - pass.first(member);
              first += pass.tokens(group);
            }
          }
        }
      });
}

}  // namespace

void lower(Builder& builder, const GatedDelta& op) {
  Context& context = builder.context;
  ggml_tensor* fresh = builder.rows() > 0 ? fresh_inputs(builder, op) : nullptr;
  std::vector<ggml_tensor*> outputs;
  for (int index = 0; index < std::ssize(builder.batch.recurrent); ++index)
    GroupRecurrence(builder, op, index).run(fresh, outputs);
  if (fresh == nullptr) return;

  // Only now that all groups have read the old ones.
  const Pools& pools = builder.owner.pools;
  const RecurrentPool& pool = pools.recurrent(op);
  ggml_tensor* kept =
      builder.row_input({"inputs to keep", {}}, pools.spare_input_row(), [&pools](const Run& run, int position) {
        const bool is_needed = position >= run.end_position() - run.segment->tentative - pools.history();
        return is_needed ? pools.input_row(run.segment->state_slot, position) : pools.spare_input_row();
      });
  builder.graph.add_step(ggml_set_rows(context, pool.inputs, fresh, kept));

  ggml_tensor* heads = ggml_get_rows(context, joined(context, outputs, 1), recurred_rows(builder));
  heads = ggml_reshape_3d(context, heads, pool.head_size, op.value_heads, builder.rows());
  heads = builder.normalised(with_row_length(context, heads, op.value_size), op.norm);
  ggml_tensor* gate = builder.slots[op.gate];
  builder.store(ggml_swiglu_split(context, gate, ggml_reshape_2d(context, heads, gate->ne[0], builder.rows())),
                op.output, false);
}

}  // namespace tickwise::ggml
