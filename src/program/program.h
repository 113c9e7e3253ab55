#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "program/activation.h"
#include "program/matrix.h"

// A model's forward pass as plain data: a short list of coarse ops over a few activation slots.
namespace tickwise {

// An index into Program::slot_widths. A slot holds one F32 row for each token of the batch.
using Slot = int;

// weight * x + bias
struct Linear {
  Matrix weight;
  std::vector<float> bias;  // Empty is zeros.
};

// x * weight / sqrt(mean(x^2) + epsilon) + bias. A layer norm first subtracts mean(x) from x.
struct Norm {
  enum class Kind { Rms, Layer };
  std::vector<float> weight;  // Empty is ones.
  float epsilon = 0;
  Kind kind = Kind::Rms;
  std::vector<float> bias;  // Empty is zeros.
};

// Turns the first 2 * frequencies.size() values of a head, and leaves the rest as they are.
struct Rope {
  // Which two values turn together: i and i + frequencies.size() (transformers), or 2i and 2i + 1 (Llama in GGUF).
  enum class Pairing { Halves, Adjacent };
  Pairing pairing = Pairing::Halves;
  std::vector<float> frequencies;  // Radians per position, one for each pair. The angle is their F32 product.
  float scale = 1;                 // Multiplies cos and sin (YaRN, LongRoPE).
};

// The state that an attention layer keeps of each position. Several Attention ops may read one.
struct KvState {
  int kv_heads = 0;
  int head_size = 0;  // A multiple of 16, at most 512.
  int window = 0;     // A query sees this many positions, its own included. 0 is all of them.
};

// output = table[token] * scale + positions[position] + token_types[type]. It comes before KeepLogitRows.
struct Embed {
  Matrix table;
  Slot output = 0;
  float scale = 1;
  std::optional<Matrix> positions;  // Its rows limit the context. Positions that start at an offset are a slice.
  std::vector<float> token_types;   // Empty, or [types, width]. A type past the last takes the last.

  // The row of token_types for a token of the first text or of the second. Empty where there are none.
  std::span<const float> type_row(bool second_text) const;
};

// For each target, output = linear(norm(input)). No output is the input.
struct Project {
  struct Target {
    Linear linear;
    Slot output = 0;
    bool accumulate = false;  // Adds to the output, as a residual connection does.
  };
  Slot input = 0;
  std::optional<Norm> norm;
  std::vector<Target> targets;
};

// output = norm(input) * scale, or with `accumulate`, (output + norm(input)) * scale. The slots may be the same.
// A norm whose weight is shorter than the row takes each run of that many values by itself.
struct Normalize {
  Slot input = 0;
  Norm norm;
  Slot output = 0;
  bool accumulate = false;
  float scale = 1;
};

// Normalises and rotates each head of the query, in place. Does the same to the key, normalises the value, and writes
// both to the cache. Every norm is over one head.
struct RopeAndCache {
  struct Write {
    Slot key = 0;
    Slot value = 0;  // May be `key`: neither slot is changed.
    std::optional<Norm> key_norm;
    std::optional<Norm> value_norm;
  };
  Slot query = 0;
  std::optional<Norm> query_norm;
  std::optional<int> rope;     // Index into Program::ropes. Without one, nothing turns.
  int state = 0;               // Index into Program::states.
  std::optional<Write> write;  // Absent in a layer that reads an earlier layer's state.
};

// Causal softmax(scale * q . k) v over the cache. Query head h reads KV head h / (heads / kv_heads).
struct Attention {
  Slot query = 0;
  Slot output = 0;
  int state = 0;
  float scale = 1;
  float softcap = 0;         // Unless 0, each scaled score s becomes softcap * tanh(s / softcap).
  std::vector<float> sinks;  // Empty, or for each query head a logit that joins the softmax and has no value.
};

// An encoder's softmax(scale * q . k) v: each token sees all of its segment, and nothing is cached.
// The four slots have one width, and the output is none of the others. It comes before KeepLogitRows.
struct BidirectionalAttention {
  Slot query = 0;
  Slot key = 0;
  Slot value = 0;
  Slot output = 0;
  int head_size = 0;  // A multiple of 16, at most 512.
  float scale = 1;
};

// A recurrent layer, as in Qwen3.5. It comes before KeepLogitRows. For each token:
//   q, k, v = silu(causal convolution of `input`, each channel by itself)
//   q, k = each head over sqrt(its sum of squares + kUnitEpsilon), and q also over sqrt(key_size)
// Then each value head updates its state S [key_size, value_size], which is zeros at position 0:
//   S *= exp(decay_rate * softplus(decay + decay_bias))
//   S += k (sigmoid(strength) * (v - k S))
//   output = norm(q S) * silu(gate)
struct GatedDelta {
  // The key head of value head h: h / (value_heads / key_heads) (transformers), or h % key_heads (GGUF).
  enum class Sharing { Grouped, Tiled };
  static constexpr float kUnitEpsilon = 1e-6F;
  Slot input = 0;     // channels() wide: all of q, all of k, all of v.
  Slot gate = 0;      // value_heads * value_size wide.
  Slot strength = 0;  // value_heads wide.
  Slot decay = 0;     // value_heads wide.
  Slot output = 0;    // As wide as `gate`, and none of the others.
  int key_heads = 0;
  int value_heads = 0;  // A multiple of key_heads.
  int key_size = 0;     // Both sizes are multiples of 16, at most 256.
  int value_size = 0;
  Sharing sharing = Sharing::Grouped;
  int taps = 0;                    // From 1 to 8.
  std::vector<float> convolution;  // [channels(), taps]. The last tap meets the token itself.
  std::vector<float> decay_rate;   // For each value head, -exp(A_log).
  std::vector<float> decay_bias;   // For each value head.
  Norm norm;                       // Over one value head.

  int channels() const { return 2 * key_heads * key_size + value_heads * value_size; }
  int key_head_of(int head) const {
    return sharing == Sharing::Grouped ? head / (value_heads / key_heads) : head % key_heads;
  }
  int state_values() const { return value_heads * key_size * value_size; }
  // For one token. A state value is decayed, and has three multiply-adds.
  std::int64_t operations() const { return std::int64_t{7} * state_values() + std::int64_t{2} * taps * channels(); }
};

// Deals the input's runs of `run` values to two other slots in turn, each half as wide.
struct Deinterleave {
  Slot input = 0;
  int run = 0;
  Slot even = 0;
  Slot odd = 0;
};

// output = input * sigmoid(gate). The gate is as wide as the input, or one value. The output may be the input.
struct Gate {
  Slot input = 0;
  Slot gate = 0;
  Slot output = 0;
  bool accumulate = false;
};

// As many of a slot's values as its reader needs, from `first` on.
struct Columns {
  Slot slot = 0;
  int first = 0;
};

// output = down(activation(gate(x), up)), where x = norm(input). The slots may be the same.
struct Mlp {
  Slot input = 0;
  std::optional<Norm> norm;
  Linear gate;
  // Ones (a plain MLP), a second projection of x (a gated one), or values that an earlier op left in a slot.
  std::variant<std::monostate, Linear, Columns> up;
  Activation activation;
  Linear down;
  Slot output = 0;
  bool accumulate = false;
};

// A mixture of gated MLPs over x = norm(input). A token goes to the `active` experts with the largest router logits,
// and ties go to the lower id. Their outputs are weighted and summed in id order. The slots may be the same.
struct Experts {
  struct Expert {
    Linear gate;
    Linear up;
    Linear down;
  };
  Slot input = 0;
  Norm norm;
  Linear router;                    // [experts, width]
  std::optional<Norm> router_norm;  // When set, the router reads router_norm(input) and not x.
  int active = 0;                   // From 1 to the number of experts.
  bool renormalize = true;          // The weights are a softmax over the chosen logits. Otherwise it is over all.
  std::vector<float> scales;        // Empty, or for each expert a factor on its weight.
  std::vector<Expert> experts;      // All of one shape. Their types may differ.
  Activation activation;
  Slot output = 0;
  bool accumulate = false;
};

// Drops the rows that need no logits from these slots and from the rest of the pass.
// It follows the last op that reads or keeps other rows than its own, after which nothing reads those rows.
struct KeepLogitRows {
  std::vector<Slot> slots;
};

// The last op, after a KeepLogitRows: logits = linear(norm(input))
struct Logits {
  Slot input = 0;
  Norm norm;
  Linear linear;      // With tied embeddings, its weight has the same identity as Embed's table.
  float softcap = 0;  // As in Attention.
};

// The last op in place of Logits, after a KeepLogitRows: the pass returns this slot's rows, for pooling.
struct Output {
  Slot input = 0;
};

using Op = std::variant<Embed, Project, Normalize, RopeAndCache, Attention, Mlp, Experts, KeepLogitRows, Logits,
                        BidirectionalAttention, GatedDelta, Deinterleave, Gate, Output>;

struct Program {
  std::vector<int> slot_widths;
  std::vector<Rope> ropes;
  std::vector<KvState> states;
  std::vector<Op> ops;

  // The rows of Logits, or without it those of Embed's table. 0 for a Part that has neither.
  int vocabulary() const;
  // Of a row that the pass returns. 0 for a Part that does not end it.
  int output_width() const;
  // It has BidirectionalAttention, so a segment is a whole input, and there are no states.
  bool is_encoder() const;
  // It has GatedDelta, so a sequence needs a state slot.
  bool is_recurrent() const;
  // The longest sequence that learned positions allow. Absent where there are none.
  std::optional<int> position_limit() const;
};

// Calls visit(linear) for each product that all of the op's rows go through: a mixture's router, but not its experts.
template <class Visit>
void for_each_dense_product(const Op& op, const Visit& visit) {
  if (const auto* project = std::get_if<Project>(&op)) {
    for (const Project::Target& target : project->targets) visit(target.linear);
  } else if (const auto* mlp = std::get_if<Mlp>(&op)) {
    if (const auto* up = std::get_if<Linear>(&mlp->up)) visit(*up);
    visit(mlp->gate);
    visit(mlp->down);
  } else if (const auto* mixture = std::get_if<Experts>(&op)) {
    visit(mixture->router);
  } else if (const auto* logits = std::get_if<Logits>(&op)) {
    visit(logits->linear);
  }
}

// Every matrix of the program, in the order of use. Tied embeddings come once.
std::vector<const Matrix*> distinct_matrices(const Program& program);

// Arithmetic and memory traffic, known before anything runs. A multiply-add is two operations.
// Of a mixture of experts, the operations count the active ones.
struct ProgramCost {
  std::int64_t parameters = 0;                // Of distinct matrices, norms, biases, sinks and experts' scales.
  std::int64_t weight_bytes = 0;              // That one token reads: no lookup tables, and only its own experts.
  std::int64_t operations_per_token = 0;      // Of the products and recurrences that every token goes through.
  std::int64_t operations_per_logit_row = 0;  // Of the products after KeepLogitRows.
  std::int64_t operations_per_attended = 0;   // For one token that attends to one position, over all layers.
  std::int64_t kv_values_per_token = 0;
  std::int64_t recurrent_bytes = 0;    // Of one sequence's recurrent state. Each of its segments reads and writes them.
  std::int64_t idle_expert_bytes = 0;  // Of the experts that one token does not go to.
  double active_expert_share = 0;      // Active experts over all experts.

  // What a batch reads when each token picks its experts independently and evenly.
  double expected_weight_bytes(int tokens) const;
};

ProgramCost cost_of(const Program& program);

}  // namespace tickwise
