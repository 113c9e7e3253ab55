#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/marked_text.h"
#include "text/tokenizer/regex.h"

namespace tickwise {

inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

struct Words {
  std::string text;
  std::vector<MarkedText::Range> ranges;  // None is empty.

  std::string_view operator[](MarkedText::Range range) const {
    return std::string_view(text).substr(range.begin, range.end - range.begin);
  }
};

// Splits normalised text into the words that no token crosses. Each step works on the words of the one before.
struct PreTokenizer {
  struct Split {
    // What becomes of a match.
    enum class Behavior { Isolated, Removed, MergedWithPrevious, MergedWithNext, Contiguous };
    Regex regex;
    Behavior behavior = Behavior::Isolated;
    bool invert = false;  // Exchanges the matches and what lies between them.
  };
  // Writes each space as `mark`.
  struct MarkSpaces {
    std::string mark;
  };
  // Puts `prefix` before each word that does not have it.
  struct EnsurePrefix {
    std::string prefix;
    bool only_at_start = false;  // Of the whole text, so not after an added token.
  };
  // See append_visible_bytes.
  struct VisibleBytes {};

  std::vector<std::variant<Split, MarkSpaces, EnsurePrefix, VisibleBytes>> steps;

  // Each adds the steps that do what it says.
  void split_at_white_space();
  void isolate_punctuation(Split::Behavior behavior = Split::Behavior::Isolated);
  void split_before(std::string_view mark);
  // `prepend_scheme` says which words start with a mark: "always", "first" or "never". Refuses any other.
  void mark_spaces(const std::string& mark, std::string_view prepend_scheme);

  // The text is valid UTF-8 and not empty. `at_start` says that no added token precedes it.
  Words apply(std::string_view text, bool at_start) const;
};

}  // namespace tickwise
