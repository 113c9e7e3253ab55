#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "formats/model_files.h"
#include "program/program.h"
#include "tickwise/options.h"

namespace tickwise {

// A module's name in each format, without ".weight" or ".bias". With a layer, it is relative to that layer.
struct WeightName {
  std::string_view safetensors;
  std::string_view gguf;
  int layer = -1;
};

// Hands out a model's tensors once their shapes are checked, and remembers which were asked for.
class Weights {
 public:
  // How much a matrix suffers from few bits.
  enum class Role { Layer, Vocabulary };

  Weights(const ModelFiles& files, Quantization quantize) : files_(files), quantize_(quantize) {}

  bool has_weight(const WeightName& name) const { return has(full_name(name, "weight")); }
  bool has_bias(const WeightName& name) const { return has(full_name(name, "bias")); }
  std::int64_t rows_of(const WeightName& name) const;

  Matrix matrix(const WeightName& name, int rows, int columns, Role role = Role::Layer);
  std::vector<float> vector(const WeightName& name, int size) { return values(full_name(name, "weight"), size); }
  std::vector<float> bias(const WeightName& name, int size) { return values(full_name(name, "bias"), size); }

  // A leftover inside a layer means that the model computes something that we would leave out, so it is refused.
  // Any other, such as a second head, gets a warning.
  void check_leftovers(int layers) const;

 private:
  std::string layer_prefix(int layer) const;
  std::string full_name(const WeightName& name, std::string_view part) const;
  bool has(const std::string& name) const;
  const Tensor& find(const std::string& name) const;
  const Tensor& take(const std::string& name, const std::vector<std::int64_t>& shape);
  std::vector<float> values(const std::string& name, int size);

  const ModelFiles& files_;
  Quantization quantize_;
  std::set<std::string> taken_;
};

}  // namespace tickwise
