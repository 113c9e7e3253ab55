#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <string>

namespace tickwise::test {

// The models of tests/fixtures/models that have a folder, a GGUF file and recorded logits: a test's parameters.
inline auto tiny_families() {
  return testing::Values("tiny-llama", "llama-linear", "llama3", "mistral", "qwen2", "qwen2-yarn", "qwen3", "qwen3moe",
                         "mixtral", "gemma2", "gemma3", "gemma4", "gemma4-moe", "gpt-oss", "gpt-oss-float", "phi3",
                         "phi2", "gpt2", "qwen35", "qwen35moe");
}

inline std::string family_test_name(const testing::TestParamInfo<std::string>& info) {
  std::string name = info.param;
  std::ranges::replace(name, '-', '_');
  return name;
}

inline std::string gguf_of(const std::string& family) {
  return family + (family == "mistral" ? "-00002-of-00003.gguf" : ".gguf");
}

}  // namespace tickwise::test
