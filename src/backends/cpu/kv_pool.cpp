#include "backends/cpu/kv_pool.h"

#include <algorithm>

namespace tickwise::cpu {

KvPool::KvPool(const Program& program, KvType type, int pages) {
  std::size_t head_bytes = 0;
  for (const KvState& state : program.states) {
    const int size = state.head_size;
    const std::size_t half_bytes =
        kPageTokens * (type == KvType::F16 ? 2 * size : size + 2 * divide_up(size, kKvGroup));
    states_.push_back({page_bytes_, half_bytes, size});
    page_bytes_ += states_.back().head_bytes() * state.kv_heads;
    head_bytes = std::max(head_bytes, states_.back().head_bytes());
  }
  // An odd number of heads, or one head's parts of all pages would compete for the same few cache sets.
  page_stride_ = head_bytes == 0 ? 0 : (divide_up(page_bytes_, head_bytes) | 1) * head_bytes;
  memory_ = Buffer(pages * page_stride_);
  resident_.resize(divide_up(memory_.size(), kHugePageBytes));
}

void KvPool::make_resident(std::span<const PageId> pages, ThreadPool& pool) {
  std::vector<std::size_t> fresh;
  for (const PageId page : pages) {
    const std::size_t end = divide_up(page * page_stride_ + page_bytes_, kHugePageBytes);
    for (std::size_t index = page * page_stride_ / kHugePageBytes; index < end; ++index) {
      if (!resident_[index]) fresh.push_back(index);
      resident_[index] = true;
    }
  }
  pool.parallel_for(static_cast<int>(fresh.size()),
                    [&](int index, int /*thread*/) { memory_.data()[fresh[index] * kHugePageBytes] = std::byte{0}; });
}

KvHead KvPool::head(int state, int kv_head) const {
  const StateLayout& layout = states_[state];
  return {memory_.data() + layout.offset + layout.head_bytes() * kv_head, page_stride_, layout.half_bytes,
          layout.head_size};
}

}  // namespace tickwise::cpu
