#include "models/model.h"

#include "base/error.h"
#include "models/config.h"
#include "models/families.h"

namespace tickwise {
namespace {

struct Family {
  std::string_view architecture;
  Model (*build)(const ModelFiles&, Weights&);
};

constexpr Family kFamilies[] = {
    {"llama", build_llama},
    {"mistral", build_mistral},
    {"qwen2", build_qwen2},
    {"qwen3", build_qwen3},
};

const Family& family_of(const ModelFiles& files) {
  const std::string architecture = architecture_of(files);
  std::string known;
  for (const Family& family : kFamilies) {
    if (family.architecture == architecture) return family;
    known.append(known.empty() ? "" : ", ").append(family.architecture);
  }
  refuse("the architecture {} is not supported (supported: {})", quote(architecture), known);
}

}  // namespace

Model build_model(const ModelFiles& files, Quantization quantize) {
  return with_place(files.path.string(), [&] {
    const Family& family = family_of(files);
    if (files.tensors.empty() && files.unsupported_tensors.empty()) refuse("there are no weights, so this is no model");
    Weights weights(files, quantize);
    Model model = family.build(files, weights);
    weights.check_leftovers(model.layers);
    return model;
  });
}

}  // namespace tickwise
