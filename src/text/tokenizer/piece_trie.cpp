#include "text/tokenizer/piece_trie.h"

#include <algorithm>
#include <queue>
#include <span>

#include "base/error.h"

namespace tickwise {
namespace {

// A node takes 9 bytes. XLM-RoBERTa's 250,000 pieces need under a million.
constexpr std::size_t kMaxNodes = 1 << 25;

}  // namespace

PieceTrie::PieceTrie(std::vector<Entry> entries) : labels_(1, '\0') {
  std::ranges::stable_sort(entries, {}, &Entry::piece);
  struct Node {
    std::span<const Entry> below;
    std::size_t depth;
  };
  std::queue<Node> waiting;
  for (waiting.push({entries, 0}); !waiting.empty(); waiting.pop()) {
    std::span<const Entry> below = waiting.front().below;
    const std::size_t depth = waiting.front().depth;
    tokens_.push_back(-1);
    for (; !below.empty() && below[0].piece.size() == depth; below = below.subspan(1)) tokens_.back() = below[0].token;
    first_child_.push_back(labels_.size());
    while (!below.empty()) {
      const char label = below[0].piece[depth];
      const auto has_label = [&](const Entry& entry) { return entry.piece[depth] == label; };
      const std::size_t count = std::ranges::partition_point(below, has_label) - below.begin();
      labels_ += label;
      waiting.push({below.first(count), depth + 1});
      below = below.subspan(count);
    }
    if (labels_.size() > kMaxNodes)
      refuse("the vocabulary's pieces have more than the limit of {} prefixes", kMaxNodes);
  }
  first_child_.push_back(labels_.size());
}

}  // namespace tickwise
