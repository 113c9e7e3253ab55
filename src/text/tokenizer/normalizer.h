#pragma once

#include <cstddef>
#include <string>
#include <variant>
#include <vector>

#include "text/marked_text.h"
#include "text/tokenizer/character_map.h"
#include "text/tokenizer/characters.h"
#include "text/tokenizer/regex.h"

namespace tickwise {

// Rewrites text before it is split into words. What replaces untrusted bytes is untrusted.
struct Normalizer {
  // NFC. `compatibility` makes it NFKC, and `decomposed` NFD or NFKD.
  struct UnicodeForm {
    bool compatibility = false;
    bool decomposed = false;
  };
  // Leaves an empty text empty.
  struct Prepend {
    std::string prefix;
  };
  struct Replace {
    std::string from;  // Not empty.
    std::string to;
  };
  struct ReplaceMatches {
    Regex regex;
    std::string to;
  };
  // Drops white space at the ends.
  struct Strip {
    bool left = false;
    bool right = false;
  };

  std::vector<std::variant<UnicodeForm, Prepend, Replace, ReplaceMatches, Strip, CharacterRule, CharacterMap>> steps;

  // Adds BERT's steps.
  struct Bert {
    bool clean = true;
    bool isolate_ideographs = true;
    bool strip_accents = true;
    bool lowercase = true;
  };
  void add(const Bert& bert);

  // The text is valid UTF-8. Refuses to make it longer than any real normaliser could.
  MarkedText apply(MarkedText text) const;
  // At most this many bytes of input become one byte of output, apart from those that are dropped.
  std::size_t max_shrinkage() const;
};

// Replaces bytes that form no character with U+FFFD.
MarkedText with_valid_utf8(const MarkedText& text);

}  // namespace tickwise
