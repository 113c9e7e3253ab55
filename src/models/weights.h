#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/model_files.h"
#include "program/matrix.h"
#include "tickwise/options.h"

namespace tickwise {

// A module's name in each format, without ".weight" or ".bias". With a layer, it is relative to that layer.
// A tensor that has no ".weight" goes by its whole name. A bias may also be NAME_bias, and old norms have .gamma and
// .beta.
struct WeightName {
  std::string safetensors;
  std::string gguf;
  int layer = -1;
};

// Hands out a model's tensors once their shapes are checked, and remembers which were asked for.
class Weights {
 public:
  // How much a matrix suffers from few bits. --quantize leaves an Exact one, such as a router, as it is.
  enum class Role { Layer, Vocabulary, Exact };
  // How a float matrix lies in safetensors. GGUF and the quantised forms each have only one way, and ignore it.
  enum class Lying { RowsFirst, ColumnsFirst };

  Weights(const ModelFiles& files, Quantization quantize);

  // What stands before a layer's number in safetensors. It starts as "model.layers.".
  void set_layer_prefix(std::string prefix);

  bool has_weight(const WeightName& name) const;
  bool has_bias(const WeightName& name) const { return has(bias_name(name)); }
  // Of a matrix that lies rows first, or the size of a vector.
  std::int64_t rows_of(const WeightName& name) const;
  // Of a matrix with so many columns. llama.cpp's tools store a single row as a vector.
  std::int64_t rows_of(const WeightName& name, int columns) const;

  // From one tensor, or from the several of GPTQ, AWQ or MXFP4. Matrix::slice takes a fused one apart.
  Matrix matrix(const WeightName& name, int rows, int columns, Role role = Role::Layer, Lying lying = Lying::RowsFirst);
  // The matrices of a tensor [count, rows, columns], such as a layer's experts.
  std::vector<Matrix> stacked_matrices(const WeightName& name, int count, int rows, int columns,
                                       Lying lying = Lying::RowsFirst);
  std::vector<float> vector(const WeightName& name, int size) { return values(weight_name(name), {size}); }
  // A small matrix as plain values.
  std::vector<float> table(const WeightName& name, int rows, int columns) {
    return values(weight_name(name), {rows, columns});
  }
  std::vector<float> bias(const WeightName& name, int size) { return values(bias_name(name), {size}); }
  // Of a tensor [count, size].
  std::vector<std::vector<float>> stacked_biases(const WeightName& name, int count, int size);

  // Leaves out, without a warning, the tensor of this name and all whose names go on from it with a dot.
  void skip(const WeightName& name);

  // A leftover inside a layer means that the model computes something that we would leave out, so it is refused.
  // Any other, such as a second head, gets a warning.
  void check_leftovers(int layers) const;

 private:
  using Shape = std::vector<std::int64_t>;

  std::string module_name(const WeightName& name) const;
  std::string weight_name(const WeightName& name) const;
  std::string bias_name(const WeightName& name) const;
  std::optional<int> layer_of(std::string_view tensor) const;
  bool has(const std::string& name) const;
  const Tensor& find(const std::string& name) const;
  // Dimensions of size 1 may differ, since converters drop them. The result has `shape`.
  Tensor take(const std::string& name, const Shape& shape);
  const IntegerTensor& take_integers(const std::string& name, IntegerType type, const Shape& shape);
  std::vector<float> values(const std::string& name, const Shape& shape);
  // `stack` is the shape's start: nothing, or the number of matrices.
  std::vector<StoredMatrixPtr> take_matrices(const WeightName& name, const Shape& stack, int rows, int columns,
                                             Lying lying);
  StoredMatrixPtr take_int4(const std::string& module, int rows, int columns);
  ColumnOrder take_column_order(const std::string& name, int columns, int group_columns);
  Matrix with_compute_type(StoredMatrixPtr stored, Role role) const;

  const ModelFiles& files_;
  Quantization quantize_;
  std::string layer_prefix_;
  std::set<std::string> taken_;
  std::map<std::vector<int>, ColumnOrder> column_orders_;
};

}  // namespace tickwise
