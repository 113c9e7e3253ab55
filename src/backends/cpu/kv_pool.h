#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backends/cpu/batch_rows.h"
#include "backends/cpu/kernels/kernels.h"
#include "base/memory.h"
#include "compute/thread_pool.h"
#include "program/state_slots.h"

namespace tickwise::cpu {

// The pages' memory. A page is one run of bytes, [state][KV head], resident once it is first written.
// A state that has a ring in `slots` is not in these pages, but is found in the same way.
class KvPool {
 public:
  KvPool(const Program& program, KvType type, int pages, const StateSlots* slots = nullptr);

  // One page's size for each of the program's states.
  static std::vector<std::size_t> state_page_bytes(const Program& program, KvType type);

  std::size_t page_bytes() const { return page_bytes_; }
  std::size_t page_stride() const { return page_stride_; }
  std::span<std::byte> page(PageId id) const { return {memory_.data() + id * page_stride_, page_bytes_}; }
  bool has_ring(int state) const { return states_[state].ring_pages > 0; }
  KvHead head(int state, int kv_head, StateSlot slot = kNoStateSlot) const;
  // Position p of the row's sequence lies in that head's page [p / kPageTokens].
  const PageId* pages(int state, const RowPlace& place) const {
    return has_ring(state) ? states_[state].ring_table.data() : place.pages;
  }
  // Makes pages() reach so many positions.
  void extend_rings(int positions);

  // Faults in the pages that were never used, on all threads. Left to the first write, every thread would wait for
  // the same fault, and in a virtual machine a fresh huge page can take milliseconds.
  void make_resident(std::span<const PageId> pages, ThreadPool& pool);

 private:
  struct StateLayout {
    std::size_t offset;
    std::size_t half_bytes;
    int head_size;
    int ring_pages;
    std::vector<PageId> ring_table;  // The same for every slot.

    std::size_t head_bytes() const { return 2 * half_bytes + kKvFactorBytes; }
  };

  const StateSlots* slots_;
  std::vector<StateLayout> states_;
  std::size_t page_bytes_ = 0;
  std::size_t page_stride_ = 0;
  Buffer memory_;
  std::vector<bool> resident_;  // For each huge page of memory_.
};

}  // namespace tickwise::cpu
