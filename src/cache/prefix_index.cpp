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

int PrefixIndex::longest_state(const PageKey& parent, std::span<const Token> tokens) const {
  std::array<Token, kPageTokens> marked{kStateMark};
  const auto first = entries_.lower_bound(Probe{parent, std::span(marked).first(1)});
  if (first == entries_.end() || first->first.parent != parent) return -1;
  int length = std::min(static_cast<int>(tokens.size()), kPageTokens - 1);
  std::copy_n(tokens.begin(), length, marked.begin() + 1);
  for (; length >= 0; --length) {
    marked[0] = kStateMark + length;
    if (entries_.contains(Probe{parent, std::span(marked).first(1 + length)})) break;
  }
  return length;
}

void PrefixIndex::insert(const PageLabel& label, PageId page) {
  entries_.emplace(label, page);
}

void PrefixIndex::erase(const PageLabel& label) {
  entries_.erase(label);
}

}  // namespace tickwise
