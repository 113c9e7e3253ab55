#pragma once

#include <gtest/gtest.h>

#include <string_view>
#include <utility>
#include <vector>

#include "models/model.h"
#include "support/model_bytes.h"

// The tiny models with other settings than their files have.
namespace tickwise::test {

// `changes` is a JSON object. In a multimodal model they are to the language model's settings.
inline ModelFiles changed(ModelFiles files, std::string_view changes) {
  json::value* const text_config = files.metadata.if_contains("text_config");
  json::object& settings = text_config != nullptr ? text_config->as_object() : files.metadata;
  const json::value parsed = parse_json(changes);
  for (const json::key_value_pair& change : parsed.as_object()) settings[change.key()] = change.value();
  return files;
}

inline ModelFiles files_of(std::string_view name, std::string_view changes = "{}") {
  return changed(open_model_files(tiny_model(name)), changes);
}

// Replaces `from` in every tensor's name that has it.
inline ModelFiles renamed(ModelFiles files, std::string_view from, std::string_view to) {
  const auto before = std::exchange(files.tensors, {});
  int changes = 0;
  for (const auto& entry : before) {
    std::string name = entry.first;
    if (const std::size_t at = name.find(from); at != std::string::npos) {
      name.replace(at, from.size(), to);
      ++changes;
    }
    files.tensors[name] = entry.second;
  }
  EXPECT_GT(changes, 0) << from;
  return files;
}

// With the configuration as transformers saves it, and not as it is published.
inline ModelFiles resaved_files_of(std::string_view name) {
  ModelFiles files = files_of(name);
  files.metadata = read_json_file(files.path / "resaved_config.json");
  return files;
}

inline Model build(const ModelFiles& files) {
  return build_model(files, Quantization::None);
}

inline Model build(std::string_view name, std::string_view changes = "{}") {
  return build(files_of(name, changes));
}

inline std::vector<int> windows_of(const Model& model) {
  std::vector<int> windows;
  windows.reserve(model.layers);
  for (const KvState& state : model.program.states) windows.push_back(state.window);
  return windows;
}

}  // namespace tickwise::test
