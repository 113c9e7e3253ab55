#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "cache/page_label.h"

namespace tickwise {

// A store's entries, their sizes and the order of eviction: least recently used first, among those that no other entry
// continues. An entry is of no use without the ones before it.
class Catalog {
 public:
  explicit Catalog(std::uint64_t capacity) : capacity_(capacity) {}

  // The entry's size, if it is there with exactly this label.
  std::optional<std::uint64_t> find(const PageLabel& label) const;
  bool contains(const PageKey& key) const { return entries_.contains(key); }
  std::vector<PageLabel> labels() const;

  // Evicts until an entry fits, and appends the keys to `evicted`. Fails rather than evict the entry's own prefix:
  // of a chain longer than the store, the start is kept.
  bool make_room(const PageLabel& label, std::uint64_t bytes, std::vector<PageKey>& evicted);
  void add(const PageLabel& label, std::uint64_t bytes);
  void touch(const PageKey& key);
  void drop(const PageKey& key);

  // What was evicted or dropped since the last call, and has not been added again.
  std::vector<PageLabel> take_dropped();

 private:
  struct Entry {
    PageLabel label;
    std::uint64_t bytes = 0;
    std::uint64_t used = 0;  // Counts up.
  };

  std::uint64_t capacity_;
  std::uint64_t bytes_ = 0;
  std::uint64_t uses_ = 0;
  std::unordered_map<PageKey, Entry, PageKeyHash> entries_;
  std::unordered_map<PageKey, int, PageKeyHash> children_;  // Also of parents that are not in the store.
  std::map<std::uint64_t, PageKey> leaves_;                 // By Entry::used.
  std::vector<PageLabel> dropped_;
  std::unordered_set<PageKey, PageKeyHash> refused_;  // Recently. What follows one is of no use either.
};

}  // namespace tickwise
