#include "cache/eviction_log.h"

#include <algorithm>

namespace tickwise {

EvictionLog::EvictionLog(std::size_t capacity) : capacity_(capacity) {
  parents_.reserve(capacity);
  labels_.reserve(capacity);
}

void EvictionLog::add(const PageLabel& label) {
  const std::size_t slot = added_++ % capacity_;
  parents_.resize(std::min(added_, capacity_));
  labels_.resize(parents_.size());
  parents_[slot] = label.parent;
  labels_[slot] = label;
}

int EvictionLog::longest(const PageKey& parent, std::span<const Token> tokens) const {
  int best = 0;
  for (std::size_t slot = 0; slot < parents_.size(); ++slot) {
    if (parents_[slot] == parent) best = std::max(best, labels_[slot].agreement(tokens));
  }
  return best;
}

bool EvictionLog::continues(const PageKey& parent, std::span<const Token> tokens) const {
  for (std::size_t slot = 0; slot < parents_.size(); ++slot) {
    if (parents_[slot] == parent && labels_[slot].continues(tokens)) return true;
  }
  return false;
}

}  // namespace tickwise
