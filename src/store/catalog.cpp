#include "store/catalog.h"

#include <utility>

namespace tickwise {

std::optional<std::uint64_t> Catalog::find(const PageLabel& label) const {
  const auto found = entries_.find(label.key);
  if (found == entries_.end() || found->second.label != label) return std::nullopt;
  return found->second.bytes;
}

std::vector<PageLabel> Catalog::labels() const {
  std::vector<PageLabel> labels;
  labels.reserve(entries_.size());
  for (const auto& [key, entry] : entries_) labels.push_back(entry.label);
  return labels;
}

bool Catalog::make_room(const PageLabel& label, std::uint64_t bytes, std::vector<PageKey>& evicted) {
  constexpr std::size_t kMostRefused = 4096;
  if (bytes > capacity_) return false;
  while (bytes_ > capacity_ - bytes) {
    auto victim = leaves_.begin();
    if (victim != leaves_.end() && victim->second == label.parent) ++victim;
    if (victim == leaves_.end() || refused_.contains(label.parent)) {
      if (refused_.size() == kMostRefused) refused_.clear();
      refused_.insert(label.key);
      return false;
    }
    evicted.push_back(victim->second);
    drop(evicted.back());
  }
  return true;
}

void Catalog::add(const PageLabel& label, std::uint64_t bytes) {
  entries_.emplace(label.key, Entry{label, bytes, ++uses_});
  bytes_ += bytes;
  refused_.erase(label.key);
  if (!children_.contains(label.key)) leaves_.emplace(uses_, label.key);
  ++children_[label.parent];
  if (const auto parent = entries_.find(label.parent); parent != entries_.end()) leaves_.erase(parent->second.used);
}

void Catalog::touch(const PageKey& key) {
  Entry& entry = entries_.at(key);
  const bool is_leaf = leaves_.erase(entry.used) > 0;
  entry.used = ++uses_;
  if (is_leaf) leaves_.emplace(entry.used, key);
}

void Catalog::drop(const PageKey& key) {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return;
  const Entry entry = found->second;
  entries_.erase(found);
  leaves_.erase(entry.used);
  bytes_ -= entry.bytes;
  dropped_.push_back(entry.label);
  const PageKey& parent_key = entry.label.parent;
  if (--children_.at(parent_key) > 0) return;
  children_.erase(parent_key);
  if (const auto parent = entries_.find(parent_key); parent != entries_.end()) {
    leaves_.emplace(parent->second.used, parent_key);
  }
}

std::vector<PageLabel> Catalog::take_dropped() {
  std::erase_if(dropped_, [&](const PageLabel& label) { return find(label).has_value(); });
  return std::exchange(dropped_, {});
}

}  // namespace tickwise
