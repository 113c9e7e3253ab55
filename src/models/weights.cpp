#include "models/weights.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "formats/quantize.h"
#include "formats/tensor_layout.h"

namespace tickwise {
namespace {

std::string describe(const std::vector<std::int64_t>& shape) {
  std::string sizes;
  for (const std::int64_t size : shape) sizes += fmt::format("{}{}", sizes.empty() ? "" : ", ", size);
  return "[" + sizes + "]";
}

TensorType compute_type(const Tensor& tensor, Quantization quantize, Weights::Role role) {
  if (quantize == Quantization::None) return tensor.type;
  if (is_quantized(tensor.type)) {
    refuse("--quantize needs a float model, but tensor {} is already {}; leave the flag out", quote(tensor.name),
           type_info(tensor.type).name);
  }
  const auto suits = [&](TensorType type) { return tensor.shape[1] % type_info(type).block_values == 0; };
  if (!suits(TensorType::Q8_0)) return tensor.type;
  if (quantize == Quantization::Q8_0 || role == Weights::Role::Vocabulary) return TensorType::Q8_0;
  if (quantize == Quantization::Q4_0) return TensorType::Q4_0;
  // Q4_0 would be a step down from Q4_K; Q5_0 is the smallest 32-block type that is not.
  return suits(TensorType::Q4_K) ? TensorType::Q4_K : TensorType::Q5_0;
}

}  // namespace

std::string Weights::layer_prefix(int layer) const {
  return fmt::format("{}.{}.", files_.format == ModelFormat::Gguf ? "blk" : "model.layers", layer);
}

std::string Weights::full_name(const WeightName& name, std::string_view part) const {
  return fmt::format("{}{}.{}", name.layer < 0 ? "" : layer_prefix(name.layer),
                     files_.format == ModelFormat::Gguf ? name.gguf : name.safetensors, part);
}

bool Weights::has(const std::string& name) const {
  return files_.tensors.contains(name) || files_.unsupported_tensors.contains(name);
}

const Tensor& Weights::find(const std::string& name) const {
  if (const auto found = files_.tensors.find(name); found != files_.tensors.end()) return found->second;
  if (const auto found = files_.unsupported_tensors.find(name); found != files_.unsupported_tensors.end()) {
    refuse_tensor_type(name, found->second);
  }
  refuse("tensor {} is missing", quote(name));
}

const Tensor& Weights::take(const std::string& name, const std::vector<std::int64_t>& shape) {
  const Tensor& tensor = find(name);
  if (tensor.shape != shape) {
    refuse("tensor {} has the shape {}, but the model's configuration needs {}", quote(name),
           quote(describe(tensor.shape)), quote(describe(shape)));
  }
  taken_.insert(name);
  return tensor;
}

std::int64_t Weights::rows_of(const WeightName& name) const {
  const Tensor& tensor = find(full_name(name, "weight"));
  return tensor.shape.empty() ? 0 : tensor.shape[0];
}

Matrix Weights::matrix(const WeightName& name, int rows, int columns, Role role) {
  const Tensor& tensor = take(full_name(name, "weight"), {rows, columns});
  return {tensor, compute_type(tensor, quantize_, role)};
}

std::vector<float> Weights::values(const std::string& name, int size) {
  const Tensor& tensor = take(name, {size});
  std::vector<float> values(size);
  dequantize_row(tensor.type, tensor.bytes.data(), values);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    refuse("tensor {} holds a value that is not finite", quote(name));
  }
  return values;
}

void Weights::check_leftovers(int layers) const {
  std::vector<std::string_view> leftovers;
  for (const auto& [name, tensor] : files_.tensors) {
    // Old checkpoints saved this buffer, which follows from the configuration.
    if (taken_.contains(name) || name.ends_with("rotary_emb.inv_freq")) continue;
    for (int layer = 0; layer < layers; ++layer) {
      if (name.starts_with(layer_prefix(layer))) {
        refuse("tensor {} has no place in this architecture, and the model would be wrong without it", quote(name));
      }
    }
    leftovers.push_back(name);
  }
  if (!leftovers.empty()) {
    write_log(LogLevel::Warning, "{}: tensors that the model does not use: {}, such as {}", files_.path.string(),
              leftovers.size(), quote(leftovers.front()));
  }
}

}  // namespace tickwise
