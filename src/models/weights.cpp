#include "models/weights.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "base/memory.h"
#include "formats/int4_matrix.h"
#include "formats/quantize.h"
#include "formats/tensor_layout.h"

namespace tickwise {
namespace {

std::string describe(const std::vector<std::int64_t>& shape) {
  std::string sizes;
  for (const std::int64_t size : shape) sizes += fmt::format("{}{}", sizes.empty() ? "" : ", ", size);
  return "[" + sizes + "]";
}

std::vector<std::int64_t> without_ones(std::vector<std::int64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

template <class AnyTensor>
void check_shape(const AnyTensor& tensor, const std::vector<std::int64_t>& shape) {
  if (tensor.shape != shape) {
    refuse("tensor {} has the shape {}, but the model's configuration needs {}", quote(tensor.name),
           quote(describe(tensor.shape)), quote(describe(shape)));
  }
}

// The tensors along the first dimension, or the tensor itself where it is no stack.
template <class AnyTensor>
std::vector<AnyTensor> unstack(const AnyTensor& tensor, bool is_stack) {
  if (!is_stack) return {tensor};
  std::vector<AnyTensor> parts(tensor.shape[0], tensor);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::size_t size = tensor.bytes.size() / parts.size();
    parts[i].shape.erase(parts[i].shape.begin());
    parts[i].bytes = tensor.bytes.subspan(i * size, size);
  }
  return parts;
}

// Calls visit(name) for each tensor whose name starts with `prefix`.
template <class Visit>
void for_each_name(const ModelFiles& files, std::string_view prefix, const Visit& visit) {
  const auto walk = [&](const auto& map) {
    for (auto at = map.lower_bound(prefix); at != map.end() && at->first.starts_with(prefix); ++at) visit(at->first);
  };
  walk(files.tensors);
  walk(files.integer_tensors);
  walk(files.unsupported_tensors);
}

TensorType quantized_type(int columns, TensorType stored, Quantization quantize, Weights::Role role) {
  const auto suits = [&](TensorType type) { return columns % type_info(type).block_values == 0; };
  if (role == Weights::Role::Exact || !suits(TensorType::Q8_0)) return stored;
  if (quantize == Quantization::Q8_0 || role == Weights::Role::Vocabulary) return TensorType::Q8_0;
  if (quantize == Quantization::Q4_0) return TensorType::Q4_0;
  // Q4_0 would be a step down from Q4_K; Q5_0 is the smallest 32-block type that is not.
  return suits(TensorType::Q4_K) ? TensorType::Q4_K : TensorType::Q5_0;
}

}  // namespace

Weights::Weights(const ModelFiles& files, Quantization quantize)
    : files_(files), quantize_(quantize), layer_prefix_(files.format == ModelFormat::Gguf ? "blk." : "model.layers.") {}

void Weights::set_layer_prefix(std::string prefix) {
  if (files_.format != ModelFormat::Gguf) layer_prefix_ = std::move(prefix);
}

std::string Weights::module_name(const WeightName& name) const {
  const std::string& own = files_.format == ModelFormat::Gguf ? name.gguf : name.safetensors;
  return name.layer < 0 ? own : fmt::format("{}{}.{}", layer_prefix_, name.layer, own);
}

std::string Weights::weight_name(const WeightName& name) const {
  const std::string module = module_name(name);
  return has(module) ? module : module + (has(module + ".gamma") ? ".gamma" : ".weight");
}

std::string Weights::bias_name(const WeightName& name) const {
  const std::string module = module_name(name);
  for (const char* ending : {"_bias", ".beta"}) {
    if (has(module + ending)) return module + ending;
  }
  return module + ".bias";
}

std::optional<int> Weights::layer_of(std::string_view tensor) const {
  if (!tensor.starts_with(layer_prefix_)) return std::nullopt;
  int layer = 0;
  const char* end = tensor.data() + tensor.size();
  const auto [rest, error] = std::from_chars(tensor.data() + layer_prefix_.size(), end, layer);
  return error == std::errc() && rest != end && *rest == '.' ? std::optional(layer) : std::nullopt;
}

bool Weights::has(const std::string& name) const {
  return files_.has_tensor(name);
}

bool Weights::has_weight(const WeightName& name) const {
  return has(weight_name(name)) || has(module_name(name) + ".qweight") || has(module_name(name) + "_blocks");
}

const Tensor& Weights::find(const std::string& name) const {
  if (const auto found = files_.tensors.find(name); found != files_.tensors.end()) return found->second;
  if (const auto found = files_.integer_tensors.find(name); found != files_.integer_tensors.end()) {
    refuse_tensor_type(name, name_of(found->second.type));
  }
  if (const auto found = files_.unsupported_tensors.find(name); found != files_.unsupported_tensors.end()) {
    refuse_tensor_type(name, found->second);
  }
  refuse("tensor {} is missing", quote(name));
}

Tensor Weights::take(const std::string& name, const Shape& shape) {
  Tensor tensor = find(name);
  // A quantised row is whole blocks, so its length may not change.
  const bool keeps_rows = !is_quantized(tensor.type) || (!tensor.shape.empty() && tensor.shape.back() == shape.back());
  if (keeps_rows && without_ones(tensor.shape) == without_ones(shape)) tensor.shape = shape;
  check_shape(tensor, shape);
  taken_.insert(name);
  return tensor;
}

const IntegerTensor& Weights::take_integers(const std::string& name, IntegerType type, const Shape& shape) {
  if (!has(name)) refuse("tensor {} is missing", quote(name));
  const auto found = files_.integer_tensors.find(name);
  if (found == files_.integer_tensors.end() || found->second.type != type) {
    refuse("tensor {} must have the type {}", quote(name), name_of(type));
  }
  check_shape(found->second, shape);
  taken_.insert(name);
  return found->second;
}

std::int64_t Weights::rows_of(const WeightName& name) const {
  const Tensor& tensor = find(weight_name(name));
  return tensor.shape.empty() ? 0 : tensor.shape[0];
}

std::int64_t Weights::rows_of(const WeightName& name, int columns) const {
  return find(weight_name(name)).shape == Shape{columns} ? 1 : rows_of(name);
}

ColumnOrder Weights::take_column_order(const std::string& name, int columns, int group_columns) {
  std::vector<int> order = order_by_group(take_integers(name, IntegerType::I32, {columns}), group_columns);
  if (order.empty()) return nullptr;
  ColumnOrder& shared = column_orders_[order];
  if (!shared) shared = std::make_shared<const std::vector<int>>(std::move(order));
  return shared;
}

StoredMatrixPtr Weights::take_int4(const std::string& module, int rows, int columns) {
  const std::string codes = module + ".qweight";
  if (!files_.packing) refuse("tensor {} is packed, but config.json names neither GPTQ nor AWQ", quote(codes));
  if (rows % 8 != 0 || columns % 32 != 0) {
    refuse("tensor {} is packed, which needs a multiple of 8 outputs and of 32 inputs, not {} and {}", quote(codes),
           rows, columns);
  }
  const Int4Packing& packing = *files_.packing;
  const bool is_awq = packing.method == Int4Packing::Method::Awq;
  const int group_columns = packing.group_columns == 0 ? columns : packing.group_columns;
  const int groups = divide_up(columns, group_columns);
  Int4Tensors tensors{
      take_integers(codes, IntegerType::I32, is_awq ? Shape{columns, rows / 8} : Shape{columns / 8, rows}),
      take_integers(module + ".qzeros", IntegerType::I32, {groups, rows / 8}),
      take(module + ".scales", {groups, rows})};
  if (tensors.scales.type != TensorType::F16 && tensors.scales.type != TensorType::BF16) {
    refuse("tensor {} must have the type F16 or BF16", quote(tensors.scales.name));
  }
  ColumnOrder order;
  if (const std::string name = module + ".g_idx"; !is_awq && (packing.act_order || has(name))) {
    order = take_column_order(name, columns, group_columns);
  }
  // AutoGPTQ saved a bias of zeros for a module that has none.
  if (const std::string bias = module + ".bias"; has(bias) && !taken_.contains(bias)) {
    if (std::ranges::any_of(values(bias, {rows}), [](float value) { return value != 0; })) taken_.erase(bias);
  }
  return stored_as_int4(packing.method, std::move(tensors), group_columns, std::move(order));
}

std::vector<StoredMatrixPtr> Weights::take_matrices(const WeightName& name, const Shape& stack, int rows, int columns,
                                                    Lying lying) {
  const auto stacked = [&](Shape shape) {
    shape.insert(shape.begin(), stack.begin(), stack.end());
    return shape;
  };
  const bool is_stack = !stack.empty();
  const std::string module = module_name(name);
  if (!is_stack && has(module + ".qweight")) return {take_int4(module, rows, columns)};
  std::vector<StoredMatrixPtr> matrices;
  if (has(module + "_blocks")) {
    if (columns % 32 != 0) refuse("tensor {} is MXFP4, but its rows are not whole blocks", quote(module + "_blocks"));
    const auto blocks =
        unstack(take_integers(module + "_blocks", IntegerType::U8, stacked({rows, columns / 32, 16})), is_stack);
    const auto scales =
        unstack(take_integers(module + "_scales", IntegerType::U8, stacked({rows, columns / 32})), is_stack);
    for (std::size_t i = 0; i < blocks.size(); ++i) matrices.push_back(stored_as_split_mxfp4(blocks[i], scales[i]));
    return matrices;
  }
  const bool transposed = lying == Lying::ColumnsFirst && files_.format != ModelFormat::Gguf;
  const Tensor tensor = take(weight_name(name), stacked(transposed ? Shape{columns, rows} : Shape{rows, columns}));
  for (Tensor& part : unstack(tensor, is_stack)) {
    matrices.push_back(transposed ? stored_by_columns(std::move(part)) : stored_by_rows(std::move(part)));
  }
  return matrices;
}

Matrix Weights::with_compute_type(StoredMatrixPtr stored, Role role) const {
  Matrix matrix(std::move(stored));
  if (quantize_ == Quantization::None) return matrix;
  if (is_quantized(matrix.type)) {
    refuse("--quantize needs a float model, but tensor {} is already {}; leave the flag out", quote(matrix.name()),
           type_info(matrix.type).name);
  }
  matrix.type = quantized_type(matrix.columns(), matrix.type, quantize_, role);
  return matrix;
}

Matrix Weights::matrix(const WeightName& name, int rows, int columns, Role role, Lying lying) {
  return with_compute_type(take_matrices(name, {}, rows, columns, lying).front(), role);
}

std::vector<Matrix> Weights::stacked_matrices(const WeightName& name, int count, int rows, int columns, Lying lying) {
  std::vector<Matrix> matrices;
  for (StoredMatrixPtr& stored : take_matrices(name, {count}, rows, columns, lying)) {
    matrices.push_back(with_compute_type(std::move(stored), Role::Layer));
  }
  return matrices;
}

std::vector<float> Weights::values(const std::string& name, const Shape& shape) {
  const Tensor tensor = take(name, shape);
  const TensorTypeInfo& info = type_info(tensor.type);
  std::vector<float> values(tensor.bytes.size() / info.block_bytes * info.block_values);
  dequantize_row(tensor.type, tensor.bytes.data(), values);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    refuse("tensor {} holds a value that is not finite", quote(name));
  }
  return values;
}

std::vector<std::vector<float>> Weights::stacked_biases(const WeightName& name, int count, int size) {
  const std::vector<float> all = values(bias_name(name), {count, size});
  std::vector<std::vector<float>> biases;
  for (auto first = all.begin(); first != all.end(); first += size) biases.emplace_back(first, first + size);
  return biases;
}

void Weights::skip(const WeightName& name) {
  const std::string module = module_name(name);
  taken_.insert(module);
  for_each_name(files_, module + ".", [&](const std::string& tensor) { taken_.insert(tensor); });
}

void Weights::check_leftovers(int layers) const {
  std::vector<std::string_view> leftovers;
  for_each_name(files_, "", [&](const std::string& name) {
    // Old checkpoints saved these buffers, which follow from the configuration.
    if (taken_.contains(name) || name.ends_with("rotary_emb.inv_freq") || name.ends_with("position_ids")) return;
    if (const std::optional<int> layer = layer_of(name); layer && *layer < layers) {
      refuse("tensor {} has no place in this architecture, and the model would be wrong without it", quote(name));
    }
    leftovers.push_back(name);
  });
  if (!leftovers.empty()) {
    write_log(LogLevel::Warning, "{}: tensors that the model does not use: {}, such as {}", files_.path.string(),
              leftovers.size(), quote(leftovers.front()));
  }
}

}  // namespace tickwise
