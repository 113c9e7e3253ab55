#include "models/model.h"

#include "base/error.h"
#include "models/families/families.h"

namespace tickwise {
namespace {

struct Family {
  std::string_view model_type;
  std::string_view gguf_architecture;  // Empty where llama.cpp's converter writes another row's.
  Model (*build)(Checkpoint&);
};

constexpr Family kFamilies[] = {
    {"gemma2", "gemma2", build_gemma2},
    {"gemma3", "gemma3", build_gemma3},
    {"gemma3_text", "", build_gemma3},
    {"gemma4", "gemma4", build_gemma4},
    {"gemma4_text", "", build_gemma4},
    {"gemma4_unified", "", build_gemma4_unified},
    {"gemma4_unified_text", "", build_gemma4_unified},
    {"gpt2", "gpt2", build_gpt2},
    {"gpt_oss", "gpt-oss", build_gpt_oss},
    {"llama", "llama", build_llama},
    {"mistral", "", build_mistral},
    {"mixtral", "", build_mixtral},
    {"phi", "phi2", build_phi2},
    {"phi3", "phi3", build_phi3},
    {"qwen2", "qwen2", build_qwen2},
    {"qwen3", "qwen3", build_qwen3},
    {"qwen3_moe", "qwen3moe", build_qwen3_moe},
};

const Family& family_of(const ModelFiles& files) {
  const std::string architecture = architecture_of(files);
  std::string known;
  for (const Family& family : kFamilies) {
    const std::string_view name = files.format == ModelFormat::Gguf ? family.gguf_architecture : family.model_type;
    if (name.empty()) continue;
    if (name == architecture) return family;
    known.append(known.empty() ? "" : ", ").append(name);
  }
  refuse("the architecture {} is not supported (supported: {})", quote(architecture), known);
}

}  // namespace

Model build_model(const ModelFiles& files, Quantization quantize, std::optional<int> max_context) {
  return with_place(files.path.string(), [&] {
    const Family& family = family_of(files);
    if (files.tensors.empty() && files.unsupported_tensors.empty()) refuse("there are no weights, so this is no model");
    Checkpoint checkpoint(files, quantize, max_context);
    Model model = family.build(checkpoint);
    checkpoint.weights().check_leftovers(model.layers);
    return model;
  });
}

}  // namespace tickwise
