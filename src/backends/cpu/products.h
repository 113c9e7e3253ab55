#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backends/cpu/batch_rows.h"
#include "backends/cpu/encoded_rows.h"
#include "backends/cpu/weights.h"
#include "compute/thread_pool.h"

namespace tickwise::cpu {

struct Product {
  const PackedMatrix* matrix = nullptr;
  Rows output;
  Combine combine = Combine::Replace;
  const float* bias = nullptr;
  Activation activation;
  float softcap = 0;
  // When set, its product goes to the output first, where Combine::Gate finds it.
  const PackedMatrix* up = nullptr;
  const float* up_bias = nullptr;
};

// output = linear(input)
Product product_of(const Weights& weights, const Linear& linear, Rows output, Combine combine = Combine::Replace);
// Makes `gate` the gate of a gated MLP: output = activation(gate(input), up(input))
void gate_with(Product& gate, const Weights& weights, const Linear& up);

// The same work as products of one matrix each, to be run one after another.
std::vector<Product> one_by_one(const Product& product);

// Consecutive encoded rows, and the products that they all go through. Each output starts at its row 0.
struct ProductGroup {
  int first_row = 0;  // A multiple of kTileTokens.
  int tokens = 0;
  std::span<const Product> products;
};

// Multiplies activations by matrices in two phases: encode the input, then share the outputs among threads.
class Products {
 public:
  Products(const Program& program, int max_tokens, const Kernels& kernels, ThreadPool& pool);

  // Both phases, for one input. `norm` may be null.
  void run(Rows input, int tokens, const Norm* norm, std::span<const Product> products);

  // For a caller that arranges the encoded rows itself.
  EncodedRows& encoded() { return encoded_; }
  // Of products that share their column order.
  EncodedRows::Shape input_shape(std::span<const Product> products) const;
  // One phase for all of the groups.
  void multiply(std::span<const ProductGroup> groups);

 private:
  struct Task {
    const Product* product;
    int first_strip;
    int strips;
    int first_row;    // In the encoded rows.
    int first_token;  // In the output.
    int tokens;
  };

  // How a group is cut into tasks.
  struct Split {
    int chunks;  // Of its tokens.
    int strips_per_task;
  };

  void split(std::span<const ProductGroup> groups);
  void add_tasks(const ProductGroup& group, Split split, int part);
  void multiply(const Task& task, const PackedMatrix& matrix, const float* bias, Combine combine) const;
  InputForm form_of(const PackedMatrix& matrix) const { return input_form(matrix.type(), kernels_.has_bf16_dot); }

  const Kernels& kernels_;
  ThreadPool& pool_;
  EncodedRows encoded_;
  std::vector<Split> splits_;
  std::vector<Task> tasks_;
};

}  // namespace tickwise::cpu
