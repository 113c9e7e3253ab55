#include "runtime/text_memory.h"

namespace tickwise {

TextMemory::Lease TextMemory::lease(std::size_t text_bytes) {
  constexpr std::size_t kShortText = 16 << 10;
  if (text_bytes <= kShortText) return {nullptr, GiveBack{0}};
  const std::uint64_t bytes = text_bytes * kBytesPerTextByte;
  std::unique_lock lock(mutex_);
  freed_.wait(lock, [&] { return used_ == 0 || used_ + bytes <= capacity_; });
  used_ += bytes;
  return {this, GiveBack{bytes}};
}

void TextMemory::GiveBack::operator()(TextMemory* memory) const {
  const std::lock_guard lock(memory->mutex_);
  memory->used_ -= bytes;
  memory->freed_.notify_all();
}

}  // namespace tickwise
