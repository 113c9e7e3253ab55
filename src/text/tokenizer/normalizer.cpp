#include "text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"

namespace tickwise {
namespace {

// NFKC makes 33 bytes of the 3 of U+FDFA, and marks for its spaces make that 39.
constexpr std::size_t kMaxGrowth = 16;
constexpr std::size_t kMaxPrefixBytes = 256;

// Copies a text with some parts replaced, from left to right, and carries its untrusted ranges along.
class Rewriter {
 public:
  Rewriter(const MarkedText& source, std::size_t max_bytes) : source_(source), max_bytes_(max_bytes) {}

  void replace(std::size_t begin, std::size_t end, std::string_view replacement) {
    copy_up_to(begin);
    const std::size_t start = result_.text.size();
    if (start + replacement.size() > max_bytes_) {
      refuse("the tokenizer's normalizer makes this text more than {} times as long", kMaxGrowth);
    }
    result_.text += replacement;
    consume(end, [&](std::size_t, std::size_t) { mark(start, result_.text.size()); });
  }

  MarkedText finish() {
    copy_up_to(source_.text.size());
    return std::move(result_);
  }

 private:
  void copy_up_to(std::size_t end) {
    const std::size_t start = result_.text.size();
    result_.text.append(source_.text, read_, end - read_);
    consume(end, [&](std::size_t from, std::size_t to) { mark(start + from, start + to); });
  }

  // Moves on to `end` and reports the untrusted parts on the way, relative to where it started.
  template <class Visitor>
  void consume(std::size_t end, const Visitor& visit) {
    for (; next_range_ < source_.untrusted.size(); ++next_range_) {
      const MarkedText::Range range = source_.untrusted[next_range_];
      const std::size_t from = std::max(range.begin, read_);
      const std::size_t to = std::min(range.end, end);
      if (from < to) visit(from - read_, to - read_);
      if (range.end > end) break;
    }
    read_ = end;
  }

  void mark(std::size_t begin, std::size_t end) {
    std::vector<MarkedText::Range>& ranges = result_.untrusted;
    if (!ranges.empty() && ranges.back().end >= begin) {
      ranges.back().end = end;
    } else if (begin < end) {
      ranges.push_back({begin, end});
    }
  }

  const MarkedText& source_;
  std::size_t max_bytes_;
  MarkedText result_;
  std::size_t read_ = 0;
  std::size_t next_range_ = 0;
};

int combining_class(utf8proc_int32_t code_point) {
  return utf8proc_get_property(code_point)->combining_class;
}

// utf8proc_map would do this in one call, but it orders a run of combining marks in quadratic time.
std::string in_form(std::string_view text, Normalizer::UnicodeForm form) {
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE |
                                                      (form.compatibility ? UTF8PROC_COMPAT : utf8proc_option_t{}));
  std::vector<utf8proc_int32_t> points;
  while (!text.empty()) {
    const Utf8Character character = decode_utf8(text);
    std::array<utf8proc_int32_t, 32> parts;  // The longest decomposition, of U+FDFA, has 18.
    int unused_state = 0;
    const utf8proc_ssize_t count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(character.code_point),
                                                           parts.data(), parts.size(), options, &unused_state);
    points.insert(points.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(character.size);
  }
  for (auto run = points.begin(); run != points.end();) {
    const auto end = std::ranges::find(run + 1, points.end(), 0, combining_class);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
    run = end;
  }
  std::string result;
  if (form.decomposed) {
    for (const char32_t code_point : points) append_utf8(result, code_point);
    return result;
  }
  for (auto part = points.begin(); part != points.end();) {
    // Before release 2.11, utf8proc takes this vowel for an empty final consonant and drops it after a syllable.
    constexpr utf8proc_int32_t kHangulVowelOYae = 0x11A7;
    const auto end = std::find(part + 1, points.end(), kHangulVowelOYae);
    const utf8proc_ssize_t count = utf8proc_normalize_utf32(&*part, end - part, options);
    std::for_each(part, part + count, [&](char32_t code_point) { append_utf8(result, code_point); });
    part = end;
  }
  return result;
}

void rewrite(std::string_view text, const Normalizer::UnicodeForm& step, Rewriter& rewriter) {
  const auto is_ascii = [](unsigned char byte) { return byte < 0x80; };
  // Nothing combines with an ASCII character that follows it, so the text between two is normalised alone.
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    end = std::find_if(text.begin() + begin + 1, text.end(), is_ascii) - text.begin();
    if (end - begin == 1) continue;
    const std::string_view part = text.substr(begin, end - begin);
    const std::string normal = in_form(part, step);
    if (normal == part) continue;
    // Replace only what changed, or the end of a marker would share the distrust of the text that follows it.
    const std::size_t same = std::ranges::mismatch(part.substr(0, part.size() - 1), normal).in2 - normal.begin();
    rewriter.replace(begin + same, end, std::string_view(normal).substr(same));
  }
}

void rewrite(std::string_view text, const Normalizer::Prepend& step, Rewriter& rewriter) {
  if (!text.empty()) rewriter.replace(0, 0, step.prefix);
}

void rewrite(std::string_view text, const Normalizer::Replace& step, Rewriter& rewriter) {
  for (std::size_t at = text.find(step.from); at != text.npos; at = text.find(step.from, at + step.from.size())) {
    rewriter.replace(at, at + step.from.size(), step.to);
  }
}

void rewrite(std::string_view text, const Normalizer::ReplaceMatches& step, Rewriter& rewriter) {
  Regex::Matcher matcher(step.regex);
  for (const MarkedText::Range match : matcher.find_all(text)) rewriter.replace(match.begin, match.end, step.to);
}

void rewrite(std::string_view text, const Normalizer::Strip& step, Rewriter& rewriter) {
  std::size_t begin = 0;
  std::size_t end = text.size();
  while (step.left && is_space(character_at(text, begin).code_point)) begin += character_at(text, begin).size;
  while (step.right && end > begin && is_space(character_before(text, end).code_point)) {
    end -= character_before(text, end).size;
  }
  rewriter.replace(0, begin, "");
  rewriter.replace(end, text.size(), "");
}

void rewrite(std::string_view text, CharacterRule rule, Rewriter& rewriter) {
  std::string replacement;
  for (std::size_t at = 0; at < text.size();) {
    const Utf8Character character = character_at(text, at);
    replacement.clear();
    rule(character.code_point, replacement);
    if (replacement != text.substr(at, character.size)) rewriter.replace(at, at + character.size, replacement);
    at += character.size;
  }
}

// The end of the grapheme cluster that starts at `begin`.
std::size_t cluster_end(std::string_view text, std::size_t begin) {
  utf8proc_int32_t state = 0;
  Utf8Character last = character_at(text, begin);
  for (std::size_t end = begin + last.size;; end += last.size) {
    const char32_t previous = std::exchange(last, character_at(text, end)).code_point;
    if (end == text.size() ||
        utf8proc_grapheme_break_stateful(static_cast<utf8proc_int32_t>(previous),
                                         static_cast<utf8proc_int32_t>(last.code_point), &state)) {
      return end;
    }
  }
}

// SentencePiece takes the longest rule at each place. This follows the tokenizers package, which replaces a short
// grapheme cluster by the first rule that fits its start, and otherwise each character alone.
void rewrite(std::string_view text, const CharacterMap& map, Rewriter& rewriter) {
  constexpr std::size_t kLongestShortCluster = 5;
  const auto apply = [&](std::size_t begin, std::size_t end) {
    const std::optional<std::string_view> replacement = map.find(text.substr(begin, end - begin));
    if (replacement) rewriter.replace(begin, end, *replacement);
    return replacement.has_value();
  };
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t end = cluster_end(text, at);
    if (end - at <= kLongestShortCluster && apply(at, end)) at = end;
    while (at < end) {
      const std::size_t next = at + character_at(text, at).size;
      apply(at, next);
      at = next;
    }
  }
}

}  // namespace

void Normalizer::add(const Bert& bert) {
  if (bert.clean) steps.emplace_back(clean_as_bert);
  if (bert.isolate_ideographs) steps.emplace_back(isolate_ideographs);
  if (bert.strip_accents) {
    steps.emplace_back(UnicodeForm{.decomposed = true});
    steps.emplace_back(drop_nonspacing_marks);
  }
  if (bert.lowercase) steps.emplace_back(to_lowercase);
}

MarkedText Normalizer::apply(MarkedText text) const {
  const std::size_t max_bytes = kMaxGrowth * text.text.size() + kMaxPrefixBytes;
  for (const auto& step : steps) {
    Rewriter rewriter(text, max_bytes);
    std::visit([&](const auto& alternative) { rewrite(text.text, alternative, rewriter); }, step);
    text = rewriter.finish();
  }
  return text;
}

std::size_t Normalizer::max_shrinkage() const {
  std::size_t factor = 1;
  for (const auto& step : steps) {
    // Seven bytes can compose to the two of U+0390, and NFKC turns a bold letter's four into one.
    if (std::holds_alternative<UnicodeForm>(step) || std::holds_alternative<CharacterMap>(step)) factor *= 4;
    // The Kelvin sign's lower case is "k".
    if (std::holds_alternative<CharacterRule>(step)) factor *= 3;
    if (const auto* replace = std::get_if<Replace>(&step)) {
      factor *= 1 + (replace->from.size() - 1) / std::max<std::size_t>(replace->to.size(), 1);
    }
    factor = std::min<std::size_t>(factor, 1 << 16);
  }
  return factor;
}

MarkedText with_valid_utf8(const MarkedText& text) {
  Rewriter rewriter(text, SIZE_MAX);
  for (std::size_t at = 0; at < text.text.size();) {
    const Utf8Character character = decode_utf8(std::string_view(text.text).substr(at));
    if (character.kind != Utf8Character::Kind::Valid) rewriter.replace(at, at + character.size, "\uFFFD");
    at += character.size;
  }
  return rewriter.finish();
}

}  // namespace tickwise
