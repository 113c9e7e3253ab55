#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "base/memory.h"
#include "program/program.h"
#include "tickwise/options.h"

namespace tickwise::cpu {

// The pages' memory. A page is one run of bytes, [state][KV head][keys, values], resident once it is first written.
class KvPool {
 public:
  KvPool(const Program& program, KvType type, int pages);

  std::size_t page_bytes() const { return page_bytes_; }
  std::size_t page_stride() const { return page_stride_; }
  std::span<std::byte> page(PageId id) const { return {memory_.data() + id * page_stride_, page_bytes_}; }
  KvHead head(int state, int kv_head) const;

 private:
  struct StateLayout {
    std::size_t offset;
    std::size_t half_bytes;
    int head_size;
  };

  std::vector<StateLayout> states_;
  std::size_t page_bytes_ = 0;
  std::size_t page_stride_ = 0;
  Buffer memory_;
};

}  // namespace tickwise::cpu
