#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tickwise {

// GGUF does not store how a byte-level tokenizer splits text, only a name for it: tokenizer.ggml.pre.
struct GgufPreset {
  std::vector<std::string_view> names;
  std::vector<std::string> patterns;  // Each isolates its matches in the words that the one before left.
  bool nfc = false;
  bool ignore_merges = false;
  bool adds_bos = false;
};

// Refuses an unknown name.
const GgufPreset& find_gguf_preset(std::string_view name);

}  // namespace tickwise
