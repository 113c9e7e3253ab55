#pragma once

#include <cstdint>
#include <optional>
#include <tuple>
#include <variant>
#include <vector>

#include "formats/tensor.h"

// A model's forward pass as plain data: a short list of coarse ops over a few activation slots.
namespace tickwise {

// An index into Program::slot_widths. A slot holds one F32 row for each token of the batch.
using Slot = int;

// [rows, columns]; a product maps `columns` inputs to `rows` outputs.
struct Matrix {
  Tensor tensor;
  // What a back end computes with. Where it differs from the tensor's, each row is quantised while it loads.
  TensorType type = TensorType::F32;

  int rows() const { return static_cast<int>(tensor.shape[0]); }
  int columns() const { return static_cast<int>(tensor.shape[1]); }
  // Equal for two matrices that are the same numbers, as tied embeddings are.
  using Identity = std::tuple<const std::byte*, TensorType, int, int>;
  Identity identity() const { return {tensor.bytes.data(), type, rows(), columns()}; }
  // Writes one row in `type`'s layout.
  void read_row(int row, std::byte* out) const;
};

// x * weight / sqrt(mean(x^2) + epsilon)
struct RmsNorm {
  std::vector<float> weight;
  float epsilon = 0;
};

struct Rope {
  // Which two of a head's values turn together: i and i + half (transformers), or 2i and 2i + 1 (Llama in GGUF).
  enum class Pairing { Halves, Adjacent };
  Pairing pairing = Pairing::Halves;
  std::vector<float>
      frequencies;  // Radians per position, one for each pair: a multiple of 8. The angle is their F32 product.
  float scale = 1;  // Multiplies cos and sin (YaRN).
};

// The state that an attention layer keeps in each page. Several Attention ops may read one.
struct KvState {
  int kv_heads = 0;
  int head_size = 0;  // A multiple of 16, at most 512.
  int window = 0;     // A query sees this many positions, its own included. 0 is all of them.
};

// output = table[token]
struct Embed {
  Matrix table;
  Slot output = 0;
};

// For each target, output = weight * norm(input) + bias.
struct Project {
  struct Target {
    Matrix weight;
    std::vector<float> bias;  // May be empty.
    Slot output = 0;
    bool accumulate = false;  // Adds to the output, as a residual connection does.
  };
  Slot input = 0;
  std::optional<RmsNorm> norm;
  std::vector<Target> targets;
};

// Normalises and rotates each head of the query and the key, in place, and writes key and value to the cache.
struct RopeAndCache {
  Slot query = 0;
  Slot key = 0;
  Slot value = 0;
  std::optional<RmsNorm> query_norm;  // Over one head.
  std::optional<RmsNorm> key_norm;
  int rope = 0;   // Index into Program::ropes.
  int state = 0;  // Index into Program::states.
};

// Causal softmax(scale * q . k) v over the cache. Query head h reads KV head h / (heads / kv_heads).
struct Attention {
  Slot query = 0;
  Slot output = 0;
  int state = 0;
  float scale = 1;
};

// residual += down * (silu(gate * x) * (up * x)), where x = norm(residual)
struct GatedMlp {
  Slot residual = 0;
  RmsNorm norm;
  Matrix gate;
  Matrix up;
  Matrix down;
};

// Drops the rows that need no logits from these slots and from the rest of the pass.
// It follows the last cache write, after which nothing reads those rows.
struct KeepLogitRows {
  std::vector<Slot> slots;
};

// The last op, after a KeepLogitRows: logits = weight * norm(input)
struct Logits {
  Slot input = 0;
  RmsNorm norm;
  Matrix weight;  // With tied embeddings, its tensor has the same bytes as Embed's.
};

using Op = std::variant<Embed, Project, RopeAndCache, Attention, GatedMlp, KeepLogitRows, Logits>;

struct Program {
  std::vector<int> slot_widths;
  std::vector<Rope> ropes;
  std::vector<KvState> states;
  std::vector<Op> ops;

  int vocabulary() const { return std::get<Logits>(ops.back()).weight.rows(); }
};

// Calls visit(matrix) for each matrix that the op multiplies by.
template <class Visit>
void for_each_product(const Op& op, const Visit& visit) {
  if (const auto* project = std::get_if<Project>(&op)) {
    for (const Project::Target& target : project->targets) visit(target.weight);
  } else if (const auto* mlp = std::get_if<GatedMlp>(&op)) {
    for (const Matrix* matrix : {&mlp->gate, &mlp->up, &mlp->down}) visit(*matrix);
  } else if (const auto* logits = std::get_if<Logits>(&op)) {
    visit(logits->weight);
  }
}

// Every matrix of the program. Tied embeddings come once.
std::vector<const Matrix*> distinct_matrices(const Program& program);

// Arithmetic and memory traffic, known before anything runs. A multiply-add is two operations.
struct ProgramCost {
  std::int64_t parameters = 0;
  std::int64_t weight_bytes = 0;              // Of all distinct matrices.
  std::int64_t operations_per_token = 0;      // Of the products that every token goes through.
  std::int64_t operations_per_logit_row = 0;  // Of the products after KeepLogitRows.
  std::int64_t operations_per_attended = 0;   // For one token that attends to one position, over all layers.
  std::int64_t kv_values_per_token = 0;
};

ProgramCost cost_of(const Program& program);

}  // namespace tickwise
