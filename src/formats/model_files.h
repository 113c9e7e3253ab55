#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "formats/int4_packing.h"
#include "formats/tensor.h"

namespace tickwise {

enum class ModelFormat { Gguf, HuggingFace };

// A model as it lies on disk, before anything is interpreted.
struct ModelFiles {
  ModelFormat format = ModelFormat::Gguf;
  // The first GGUF part, or the folder, which also has the tokenizer's files and generation_config.json.
  std::filesystem::path path;
  // GGUF's key-value pairs under their dotted names (integers as int64 where they fit), or config.json.
  json::object metadata;
  std::map<std::string, Tensor, std::less<>> tensors;
  std::vector<std::shared_ptr<const MappedFile>> weight_files;
  std::map<std::string, IntegerTensor, std::less<>> integer_tensors;
  // The names of safetensors' other tensors, and their types'. They matter only if a model needs one.
  std::map<std::string, std::string, std::less<>> unsupported_tensors;
  // From config.json, for a GPTQ or AWQ model.
  std::optional<Int4Packing> packing;

  bool has_tensor(std::string_view name) const {
    return tensors.contains(name) || integer_tensors.contains(name) || unsupported_tensors.contains(name);
  }
};

// A link that leads nowhere counts, so that opening it reports the true cause.
bool is_present(const std::filesystem::path& path);

// Opens a GGUF file (any part of a split one, or one with only a vocabulary) or a Hugging Face folder.
// Every error names the file and the cause.
ModelFiles open_model_files(const std::filesystem::path& path);

}  // namespace tickwise
