#include "text/jinja/marked_string.h"

#include <algorithm>

#include "base/utf8.h"

namespace tickwise::jinja {

// Visits the stretches of one origin in [begin, end).
template <class Visit>
void String::for_each_run(std::size_t begin, std::size_t end, const Visit& visit) const {
  const auto& ranges = text_.untrusted;
  auto range = std::partition_point(ranges.begin(), ranges.end(), [&](const auto& r) { return r.end <= begin; });
  while (begin < end) {
    const bool inside = range != ranges.end() && range->begin <= begin;
    std::size_t stop = end;
    if (range != ranges.end()) stop = std::min(end, inside ? range->end : range->begin);
    visit(view().substr(begin, stop - begin), inside ? Origin::Request : Origin::Template);
    if (inside) ++range;
    begin = stop;
  }
}

void String::append(std::string_view text, Origin origin) {
  constexpr std::size_t kCallCostBytes = 16;
  if (text.empty()) return;
  const std::size_t begin = size();
  Budget::check_string_size(begin + text.size());
  Budget::spend_bytes(text.size() + kCallCostBytes);
  charge_.add(text.size());
  text_.text.append(text);
  if (origin == Origin::Template) return;
  auto& ranges = text_.untrusted;
  if (!ranges.empty() && ranges.back().end == begin) {
    ranges.back().end = size();
  } else {
    charge_.add(sizeof(MarkedText::Range));
    ranges.push_back({begin, size()});
  }
}

void String::append(const String& source, std::size_t begin, std::size_t end) {
  source.for_each_run(begin, std::min(end, source.size()),
                      [&](std::string_view run, Origin origin) { append(run, origin); });
}

void String::append_rewritten(const String& source, const Rewriter& rewrite) {
  constexpr std::size_t kPieceBytes = 4096;  // The limits are checked this often.
  Budget::spend_characters(source.size());
  std::string piece;
  source.for_each_run(0, source.size(), [&](std::string_view run, Origin origin) {
    while (!run.empty()) {
      const Utf8Character character = decode_utf8(run);
      rewrite(character.code_point, run.substr(0, character.size), piece);
      run.remove_prefix(character.size);
      if (run.empty() || piece.size() >= kPieceBytes) {
        append(piece, origin);
        piece.clear();
      }
    }
  });
}

String String::substring(std::size_t begin, std::size_t end) const {
  String result;
  result.append(*this, begin, end);
  return result;
}

}  // namespace tickwise::jinja
