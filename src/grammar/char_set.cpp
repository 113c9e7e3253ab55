#include "grammar/char_set.h"

#include <algorithm>
#include <utility>

namespace tickwise::grammar {

CharSet::CharSet(std::vector<CharRange> ranges) {
  constexpr CharRange kScalars[] = {{0, 0xD7FF}, {0xE000, kLastCharacter}};
  std::ranges::sort(ranges, {}, &CharRange::first);
  for (const CharRange& scalars : kScalars) {
    for (const CharRange& range : ranges) {
      const CharRange part{std::max(range.first, scalars.first), std::min(range.last, scalars.last)};
      if (part.first > part.last) continue;
      if (ranges_.empty() || part.first > ranges_.back().last + 1) ranges_.push_back(part);
      ranges_.back().last = std::max(ranges_.back().last, part.last);
    }
  }
}

CharSet CharSet::among(std::u32string_view characters) {
  std::vector<CharRange> ranges;
  for (const char32_t character : characters) ranges.push_back({character, character});
  return CharSet(std::move(ranges));
}

bool CharSet::contains(char32_t character) const {
  const auto range = std::ranges::lower_bound(ranges_, character, {}, &CharRange::last);
  return range != ranges_.end() && range->first <= character;
}

CharSet CharSet::complement() const {
  std::vector<CharRange> gaps;
  char32_t next = 0;
  for (const CharRange& range : ranges_) {
    if (range.first > next) gaps.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  gaps.push_back({next, kLastCharacter});
  return CharSet(std::move(gaps));
}

CharSet CharSet::without(const CharSet& other) const {
  std::vector<CharRange> outside = complement().ranges_;
  outside.insert(outside.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(outside)).complement();
}

}  // namespace tickwise::grammar
