#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "base/memory.h"
#include "cache/page_label.h"

namespace tickwise {

using Tokens = std::span<const Token>;

constexpr int pages_for(int tokens) {
  return divide_up(tokens, kPageTokens);
}

// The part of `tokens` that falls into one page. It may be empty.
inline Tokens page_tokens(Tokens tokens, int page) {
  const Tokens rest = tokens.subspan(std::min<std::size_t>(page * kPageTokens, tokens.size()));
  return rest.first(std::min<std::size_t>(kPageTokens, rest.size()));
}

// One sequence's hold on a pool. Only PageCache changes it. The sequence's tokens are kept by its owner and only grow.
class PageTable {
 public:
  explicit PageTable(const PageKey& root) : keys_{root} {}

  std::span<const PageId> pages() const { return pages_; }
  int held() const { return static_cast<int>(pages_.size()); }
  // The leading tokens whose state is in the pages.
  int computed() const { return computed_; }

  // The key of the first `pages` whole pages of `tokens`.
  PageKey key(Tokens tokens, int pages) const {
    for (int page = static_cast<int>(keys_.size()) - 1; page < pages; ++page) {
      keys_.push_back(next_key(keys_.back(), page_tokens(tokens, page)));
    }
    return keys_[pages];
  }

 private:
  friend class PageCache;

  std::vector<PageId> pages_;
  int computed_ = 0;
  mutable std::vector<PageKey> keys_;
};

}  // namespace tickwise
