#include "cache/prefix_index.h"

#include <algorithm>
#include <iterator>

namespace tickwise {

template <class A, class B>
bool PrefixIndex::Order::operator()(const A& a, const B& b) const {
  if (a.parent != b.parent) return a.parent < b.parent;
  return std::ranges::lexicographical_compare(a.tokens(), b.tokens());
}

PrefixIndex::Match PrefixIndex::longest(const PageKey& parent, std::span<const Token> tokens) const {
  Match best;
  const auto consider = [&](const auto& entry) {
    if (entry.first.parent != parent) return;
    const int length = entry.first.agreement(tokens);
    if (length > best.length) best = {length, &entry.first, entry.second};
  };
  const auto after = entries_.lower_bound(Probe{parent, tokens});
  if (after != entries_.end()) consider(*after);
  if (after != entries_.begin()) consider(*std::prev(after));
  return best;
}

bool PrefixIndex::continues(const PageKey& parent, std::span<const Token> tokens) const {
  const auto after = entries_.upper_bound(Probe{parent, tokens});
  return after != entries_.end() && after->first.parent == parent && after->first.continues(tokens);
}

void PrefixIndex::insert(const PageLabel& label, PageId page) {
  entries_.emplace(label, page);
}

void PrefixIndex::erase(const PageLabel& label) {
  entries_.erase(label);
}

}  // namespace tickwise
