#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/memory.h"
#include "program/state_slots.h"

namespace tickwise::reference {

// One head's key or value at one position of a sequence.
struct KvAddress {
  enum Part { Key, Value };
  const Segment* segment = nullptr;
  int position = 0;
  int state = 0;
  int head = 0;
  Part part = Key;
};

// The paged cache. A page is [state, position, head, key or value], and each of these is one row of the cache's type.
// A state that has a ring is not in the shared pages.
class KvPages {
 public:
  KvPages(const Program& program, const BackendOptions& options, const StateSlots& slots);

  // One page's size for each of the program's states.
  static std::vector<std::size_t> state_page_bytes(const Program& program, KvType type);
  static std::size_t page_bytes(const Program& program, const BackendOptions& options);

  std::size_t page_bytes() const { return page_bytes_; }
  std::byte* page(PageId id) const { return memory_.data() + id * page_bytes_; }

  void store(const KvAddress& address, std::span<const float> values);
  void load(const KvAddress& address, std::span<float> values) const;

 private:
  std::byte* locate(const KvAddress& address) const;

  std::vector<KvState> states_;
  KvType type_;
  const StateSlots& slots_;
  std::vector<std::size_t> state_offsets_;
  std::size_t page_bytes_;
  Buffer memory_;
};

}  // namespace tickwise::reference
