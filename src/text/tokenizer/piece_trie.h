#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tickwise/token.h"

namespace tickwise {

// Finds the pieces that a text starts with, in time that grows with the longest of them and not with the text.
class PieceTrie {
 public:
  struct Entry {
    std::string_view piece;
    Token token = 0;
  };

  // Of equal pieces, the last counts. An empty one never matches.
  explicit PieceTrie(std::vector<Entry> entries);

  // Calls `visit(bytes, token)` for each piece that starts `text`, from the shortest on.
  template <class Visitor>
  void for_each_prefix(std::string_view text, const Visitor& visit) const {
    std::size_t node = 0;
    for (std::size_t size = 1; size <= text.size(); ++size) {
      const std::size_t first = first_child_[node];
      const std::size_t child =
          std::string_view(labels_).substr(first, first_child_[node + 1] - first).find(text[size - 1]);
      if (child == std::string_view::npos) return;
      node = first + child;
      if (tokens_[node] >= 0) visit(size, tokens_[node]);
    }
  }

 private:
  // By node, in breadth-first order, so a node's children end where the next node's start.
  std::string labels_;
  std::vector<Token> tokens_;  // Negative where no piece ends.
  std::vector<std::uint32_t> first_child_;
};

}  // namespace tickwise
