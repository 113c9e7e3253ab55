#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tickwise {

// SentencePiece's precompiled_charsmap: normalisation rules as a double-array trie, and the texts that they give.
class CharacterMap {
 public:
  // Both refuse a damaged map.
  explicit CharacterMap(std::string_view bytes);
  static CharacterMap from_base64(std::string_view text);

  // What the rule for the shortest start of `text` gives, in valid UTF-8.
  std::optional<std::string_view> find(std::string_view text) const;

 private:
  std::vector<std::uint32_t> units_;
  std::string replacements_;  // Each ends with a zero byte.
};

}  // namespace tickwise
