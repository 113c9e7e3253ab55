#include "backends/cpu/kv_pool.h"

#include <algorithm>

namespace tickwise::cpu {

std::vector<std::size_t> KvPool::state_page_bytes(const Program& program, KvType type) {
  const KvPool pool(program, type, 0);
  std::vector<std::size_t> bytes(program.states.size());
  for (std::size_t state = 0; state < bytes.size(); ++state)
    bytes[state] = pool.states_[state].head_bytes() * program.states[state].kv_heads;
  return bytes;
}

KvPool::KvPool(const Program& program, KvType type, int pages, const StateSlots* slots) : slots_(slots) {
  std::size_t head_bytes = 0;
  for (const KvState& state : program.states) {
    const int size = state.head_size;
    const std::size_t half_bytes =
        kPageTokens * (type == KvType::F16 ? 2 * size : size + 2 * divide_up(size, kKvGroup));
    const int ring_pages = slots != nullptr ? slots->ring(static_cast<int>(states_.size())).pages : 0;
    states_.push_back({page_bytes_, half_bytes, size, ring_pages, {}});
    if (ring_pages > 0) continue;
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

void KvPool::extend_rings(int positions) {
  for (StateLayout& layout : states_) {
    if (layout.ring_pages == 0) continue;
    for (auto page = static_cast<int>(layout.ring_table.size()); page * kPageTokens < positions; ++page)
      layout.ring_table.push_back(page % layout.ring_pages);
  }
}

KvHead KvPool::head(int state, int kv_head, StateSlot slot) const {
  const StateLayout& layout = states_[state];
  if (has_ring(state)) {
    return {slots_->ring_page(slot, state, 0) + layout.head_bytes() * kv_head, slots_->ring(state).page_stride,
            layout.half_bytes, layout.head_size};
  }
  return {memory_.data() + layout.offset + layout.head_bytes() * kv_head, page_stride_, layout.half_bytes,
          layout.head_size};
}

}  // namespace tickwise::cpu
