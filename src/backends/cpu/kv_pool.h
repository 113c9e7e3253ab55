#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "base/memory.h"
#include "compute/thread_pool.h"
#include "program/program.h"
#include "tickwise/options.h"

namespace tickwise::cpu {

// The pages' memory. A page is one run of bytes, [state][KV head], resident once it is first written.
class KvPool {
 public:
  KvPool(const Program& program, KvType type, int pages);

  std::size_t page_bytes() const { return page_bytes_; }
  std::size_t page_stride() const { return page_stride_; }
  std::span<std::byte> page(PageId id) const { return {memory_.data() + id * page_stride_, page_bytes_}; }
  KvHead head(int state, int kv_head) const;

  // Faults in the pages that were never used, on all threads. Left to the first write, every thread would wait for
  // the same fault, and in a virtual machine a fresh huge page can take milliseconds.
  void make_resident(std::span<const PageId> pages, ThreadPool& pool);

 private:
  struct StateLayout {
    std::size_t offset;
    std::size_t half_bytes;
    int head_size;

    std::size_t head_bytes() const { return 2 * half_bytes + kKvFactorBytes; }
  };

  std::vector<StateLayout> states_;
  std::size_t page_bytes_ = 0;
  std::size_t page_stride_ = 0;
  Buffer memory_;
  std::vector<bool> resident_;  // For each huge page of memory_.
};

}  // namespace tickwise::cpu
