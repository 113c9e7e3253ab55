#include "models/model.h"

#include <algorithm>

#include "base/error.h"
#include "models/families/families.h"

namespace tickwise {
namespace {

// Any model can embed. A prompted decoder reranks by answering a question, which only Qwen3 has been taught.
enum class Kind { Decoder, PromptedDecoder, Encoder };

struct Family {
  std::string_view model_type;
  std::string_view gguf_architecture;  // Empty where llama.cpp's converter writes another row's.
  Model (*build)(Checkpoint&);
  Kind kind = Kind::Decoder;
};

constexpr Family kFamilies[] = {
    {"bert", "bert", build_bert, Kind::Encoder},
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
    {"qwen3", "qwen3", build_qwen3, Kind::PromptedDecoder},
    {"qwen3_5", "qwen35", build_qwen35},
    {"qwen3_5_text", "", build_qwen35},
    {"qwen3_5_moe", "qwen35moe", build_qwen35_moe},
    {"qwen3_5_moe_text", "", build_qwen35_moe},
    {"qwen3_moe", "qwen3moe", build_qwen3_moe},
    {"xlm-roberta", "", build_xlm_roberta, Kind::Encoder},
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

Model build_model(const ModelFiles& files, const BuildOptions& options) {
  return with_place(files.path.string(), [&] {
    const Family& family = family_of(files);
    if (files.tensors.empty() && files.unsupported_tensors.empty()) refuse("there are no weights, so this is no model");
    if (files.metadata.contains("prism.hadamard.version")) refuse("Hadamard-rotated weights are not supported");
    const Purpose purpose = read_purpose(files, family.kind == Kind::Encoder, options.task, options.pooling);
    if (purpose.task == Task::Rerank && family.kind == Kind::Decoder) {
      refuse("the architecture {} cannot rerank; BERT, XLM-RoBERTa and Qwen3 can", quote(architecture_of(files)));
    }
    Checkpoint checkpoint(files, options.quantize, options.max_context, purpose);
    Model model = family.build(checkpoint);
    model.purpose = purpose;
    model.trained_context = std::min(model.trained_context, purpose.longest_input.value_or(model.trained_context));
    checkpoint.weights().check_leftovers(model.layers);
    return model;
  });
}

}  // namespace tickwise
