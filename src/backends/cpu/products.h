#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/packed_matrix.h"
#include "base/memory.h"
#include "compute/thread_pool.h"

namespace tickwise::cpu {

// F32 activations, one row for each token.
struct Rows {
  float* data = nullptr;
  std::size_t stride = 0;  // Floats.

  float* operator[](int token) const { return data + token * stride; }
};

struct Product {
  const PackedMatrix* matrix = nullptr;
  Rows output;
  Combine combine = Combine::Replace;
  const float* bias = nullptr;
  // When set, output = silu(gate * input) * (matrix * input), and `combine` is not used.
  const PackedMatrix* gate = nullptr;
};

// Multiplies one input by several matrices in two phases: encode the input, then share the outputs among threads.
class Products {
 public:
  static std::size_t scratch_bytes(const Program& program, int max_tokens, int threads);

  Products(const Program& program, int max_tokens, const Kernels& kernels, ThreadPool& pool);

  // `norm` may be null.
  void run(Rows input, int tokens, const RmsNorm* norm, std::span<const Product> products);

 private:
  struct Task {
    const Product* product;
    int first_strip;
    int strips;
    int first_token;
    int tokens;
  };

  void encode(Rows input, int tokens, const RmsNorm* norm, std::span<const Product> products);
  void plan(int tokens, std::span<const Product> products);
  void multiply(const Task& task, const PackedMatrix& matrix, Combine combine) const;
  InputForm form_of(const PackedMatrix& matrix) const { return input_form(matrix.type(), kernels_.has_bf16_dot); }

  const Kernels& kernels_;
  ThreadPool& pool_;
  std::array<Buffer, kInputFormCount> encoded_;
  std::size_t row_floats_;
  Buffer staged_rows_;  // One padded row for each thread.
  std::vector<Task> tasks_;
};

}  // namespace tickwise::cpu
