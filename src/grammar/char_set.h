#pragma once

#include <string_view>
#include <vector>

namespace tickwise::grammar {

inline constexpr char32_t kLastCharacter = 0x10FFFF;

struct CharRange {
  char32_t first;
  char32_t last;
};

// Characters, as ranges that are sorted and apart. It never holds a surrogate, which UTF-8 cannot spell.
class CharSet {
 public:
  CharSet() = default;
  explicit CharSet(std::vector<CharRange> ranges);
  static CharSet all() { return CharSet({{0, kLastCharacter}}); }
  static CharSet of(char32_t character) { return CharSet({{character, character}}); }
  static CharSet among(std::u32string_view characters);

  const std::vector<CharRange>& ranges() const { return ranges_; }
  bool empty() const { return ranges_.empty(); }
  bool contains(char32_t character) const;
  CharSet complement() const;
  CharSet without(const CharSet& other) const;

 private:
  std::vector<CharRange> ranges_;
};

}  // namespace tickwise::grammar
