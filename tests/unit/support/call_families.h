#pragma once

#include <ostream>
#include <string>
#include <string_view>

#include "base/files.h"
#include "support/files.h"

namespace tickwise::test {

struct CallFamily {
  std::string_view name;
  std::string_view file;    // A real chat template, in the test data.
  std::string_view syntax;  // CallSyntax::name.
  bool parallel = true;

  std::string source() const { return read_text_file(test_data("llama.cpp/models/templates") / file); }
};

inline constexpr CallFamily kCallFamilies[] = {
    {"Qwen25", "Qwen-Qwen2.5-7B-Instruct.jinja", "hermes"},
    {"Qwen3", "Qwen-Qwen3-0.6B.jinja", "hermes"},
    {"Qwen35", "Qwen3.5-4B.jinja", "qwen-xml"},
    {"Qwen3Coder", "Qwen3-Coder.jinja", "qwen-xml"},
    {"Llama3", "meta-llama-Llama-3.1-8B-Instruct.jinja", "llama3", false},
    {"MistralNemo", "mistralai-Mistral-Nemo-Instruct-2407.jinja", "mistral-list"},
    {"MistralSmall", "Mistral-Small-3.2-24B-Instruct-2506.jinja", "mistral"},
    {"Ministral", "mistralai-Ministral-3-14B-Reasoning-2512.jinja", "mistral"},
    {"Gemma4", "google-gemma-4-31B-it.jinja", "gemma4"},
    {"GptOss", "openai-gpt-oss-120b.jinja", "harmony", false},
    {"Generic", "google-gemma-2-2b-it.jinja", "generic"},
};

inline void PrintTo(const CallFamily& family, std::ostream* stream) {  // NOLINT(readability-identifier-naming)
  *stream << family.name;
}

}  // namespace tickwise::test
