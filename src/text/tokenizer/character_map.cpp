#include "text/tokenizer/character_map.h"

#include <cstring>

#include "base/error.h"
#include "base/utf8.h"

namespace tickwise {
namespace {

// A unit is either a value, which is an offset into the replacements, or a node. A node's child for a byte lies at
// the node's index ^ children_of(node) ^ byte and has that byte as its label. Its value lies where byte 0 would.
constexpr std::uint32_t kIsValue = 1U << 31;
constexpr std::uint32_t kHasValue = 1U << 8;
constexpr std::uint32_t kIsFar = 1U << 9;

std::uint32_t children_of(std::uint32_t node) {
  return node >> 10 << ((node & kIsFar) != 0 ? 8 : 0);
}

[[noreturn]] void refuse_map(std::string_view cause) {
  refuse("precompiled_charsmap is damaged: {}", cause);
}

}  // namespace

CharacterMap::CharacterMap(std::string_view bytes) {
  std::uint32_t trie_bytes = 0;
  if (bytes.size() < sizeof trie_bytes) refuse_map("it is too short");
  std::memcpy(&trie_bytes, bytes.data(), sizeof trie_bytes);
  bytes.remove_prefix(sizeof trie_bytes);
  if (trie_bytes == 0 || trie_bytes > bytes.size() || trie_bytes % sizeof(std::uint32_t) != 0) {
    refuse_map("the size of its trie is wrong");
  }
  units_.resize(trie_bytes / sizeof(std::uint32_t));
  std::memcpy(units_.data(), bytes.data(), trie_bytes);
  replacements_ = bytes.substr(trie_bytes);
  if (!is_valid_utf8(replacements_)) refuse_map("its replacements are not UTF-8");
  for (std::size_t node = 0; node < units_.size(); ++node) {
    if ((units_[node] & (kIsValue | kHasValue)) != kHasValue) continue;
    const std::size_t value = node ^ children_of(units_[node]);
    const std::size_t offset = value < units_.size() ? units_[value] & ~kIsValue : replacements_.size();
    if (offset >= replacements_.size() || (replacements_[offset] & 0xC0) == 0x80) {
      refuse_map("a rule has no replacement");
    }
  }
}

CharacterMap CharacterMap::from_base64(std::string_view text) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  std::uint32_t bits = 0;
  int count = 0;
  for (const char letter : text.substr(0, text.find_last_not_of('=') + 1)) {
    const std::size_t digit = kDigits.find(letter);
    if (digit == kDigits.npos) refuse_map("it is not base64");
    bits = bits << 6 | digit;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return CharacterMap(bytes);
}

std::optional<std::string_view> CharacterMap::find(std::string_view text) const {
  std::size_t children = children_of(units_[0]);
  for (const unsigned char byte : text) {
    const std::size_t node = children ^ byte;
    if (byte == 0 || node >= units_.size() || (units_[node] & (kIsValue | 0xFF)) != byte) break;
    children = node ^ children_of(units_[node]);
    if ((units_[node] & kHasValue) != 0) return replacements_.c_str() + (units_[children] & ~kIsValue);
  }
  return std::nullopt;
}

}  // namespace tickwise
