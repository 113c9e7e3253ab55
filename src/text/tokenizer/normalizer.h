#pragma once

#include <cstddef>
#include <string>
#include <variant>
#include <vector>

#include "text/marked_text.h"

namespace tickwise {

// Rewrites text before it is split into words. What replaces untrusted bytes is untrusted.
struct Normalizer {
  // NFC, or NFKC with `compatibility`.
  struct Compose {
    bool compatibility = false;
  };
  // Leaves an empty text empty.
  struct Prepend {
    std::string prefix;
  };
  struct Replace {
    std::string from;  // Not empty.
    std::string to;
  };

  std::vector<std::variant<Compose, Prepend, Replace>> steps;

  // The text is valid UTF-8.
  MarkedText apply(MarkedText text) const;
  // At most this many bytes of input become one byte of output.
  std::size_t max_shrinkage() const;
};

// Replaces bytes that form no character with U+FFFD.
MarkedText with_valid_utf8(const MarkedText& text);

}  // namespace tickwise
