#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "backends/ggml/tensor_store.h"
#include "program/program.h"

namespace tickwise::ggml {

// A matrix [columns, rows] or a layer's experts [columns, rows, experts], cut between rows to fit the largest buffer.
using Pieces = std::vector<ggml_tensor*>;

// A part's constants. The first graph that asks for one plans it, and upload() then brings them all to the device.
// Everything that is passed in is part of the Program, which outlives this.
class Weights {
 public:
  using Role = Linear Experts::Expert::*;

  explicit Weights(const Device& device) : device_(device), store_(device) {}

  // With its columns as they are stored.
  const Pieces& matrix(const Matrix& matrix);
  ggml_tensor* column_order(const std::vector<int>& order);
  // With their columns in the order of the input.
  const Pieces& experts(const Experts& op, Role role);
  // [rows, experts], or null if no expert has one.
  ggml_tensor* expert_biases(const Experts& op, Role role);
  ggml_tensor* vector(const std::vector<float>& values);
  // F32 [columns, rows] that make() computes at the upload. `source` tells it from the others.
  ggml_tensor* derived(const void* source, int columns, int rows, const std::function<std::vector<float>()>& make);

  // The pieces of all but the experts, in the order of use.
  const std::vector<ggml_tensor*>& dense_pieces() const { return dense_pieces_; }
  std::uint64_t bytes() const { return store_.bytes(); }
  // The host memory that the upload takes while it runs.
  std::uint64_t staging_bytes() const;
  void upload(Stream& stream);

 private:
  // Some rows of a matrix, and where they go.
  struct Transfer {
    const Matrix* matrix;
    TensorType type;
    bool input_order;
    int first_row;
    ggml_tensor* piece;
    int layer;
  };

  Pieces plan(std::span<const Matrix* const> matrices, bool input_order);

  const Device& device_;
  TensorStore store_;
  std::map<Matrix::Identity, Pieces> matrices_;
  std::map<const Linear*, Pieces> experts_;
  std::map<const void*, ggml_tensor*> small_;
  std::vector<ggml_tensor*> dense_pieces_;
  std::vector<Transfer> transfers_;
  std::vector<std::function<void()>> small_transfers_;
};

}  // namespace tickwise::ggml
