#pragma once

#include <cstddef>
#include <map>
#include <span>

#include "cache/page_label.h"

namespace tickwise {

// Finds the labelled page that best continues a prefix. A hit compares the tokens themselves.
// One index lists a pool's pages, and another, without page ids, the snapshot store's entries.
class PrefixIndex {
 public:
  struct Match {
    int length = 0;                    // Leading tokens that agree. The rest is set only when this is not 0.
    const PageLabel* label = nullptr;  // Valid until that entry is erased.
    PageId page = 0;
  };

  Match longest(const PageKey& parent, std::span<const Token> tokens) const;
  // Whether some entry holds all of the label's tokens, and perhaps more.
  bool covers(const PageLabel& label) const { return longest(label.parent, label.tokens()).length == label.count; }
  // Whether some entry holds all of these tokens, which may be none, and more.
  bool continues(const PageKey& parent, std::span<const Token> tokens) const;
  // The most of these tokens, which may be none, that some state ends after. -1 if there is no such state.
  int longest_state(const PageKey& parent, std::span<const Token> tokens) const;

  void insert(const PageLabel& label, PageId page = 0);
  void erase(const PageLabel& label);
  std::size_t size() const { return entries_.size(); }

 private:
  struct Probe {
    PageKey parent;
    std::span<const Token> sought;
    std::span<const Token> tokens() const { return sought; }
  };

  // By parent, then by tokens as in a dictionary, so the best match is a neighbour of the place of what is sought.
  struct Order {
    using is_transparent = void;
    template <class A, class B>
    bool operator()(const A& a, const B& b) const;
  };

  std::map<PageLabel, PageId, Order> entries_;
};

}  // namespace tickwise
