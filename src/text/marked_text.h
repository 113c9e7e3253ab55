#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace tickwise {

// A rendered prompt that remembers which of its bytes came from the request. Those never become control tokens.
struct MarkedText {
  struct Range {
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  std::string text;
  std::vector<Range> untrusted;  // In order, not empty and not overlapping.
};

}  // namespace tickwise
