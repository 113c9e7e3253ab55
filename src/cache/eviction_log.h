#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "cache/page_label.h"

namespace tickwise {

// The labels of the pages that were given up last, so that a miss can be told from text that was never cached.
// It allocates only when it is made. A look-up is one pass over the parents' keys, once for each request.
class EvictionLog {
 public:
  explicit EvictionLog(std::size_t capacity = 8192);

  void add(const PageLabel& label);

  // As in PrefixIndex.
  int longest(const PageKey& parent, std::span<const Token> tokens) const;
  bool continues(const PageKey& parent, std::span<const Token> tokens) const;

 private:
  std::size_t capacity_;
  std::size_t added_ = 0;
  std::vector<PageKey> parents_;  // Of the labels, apart so that the pass reads little.
  std::vector<PageLabel> labels_;
};

}  // namespace tickwise
