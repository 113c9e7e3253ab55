#include "base/memory.h"

#include <sys/mman.h>

#include <cstdint>

#include "base/error.h"
#include "base/units.h"

namespace tickwise {

Buffer::Buffer(std::size_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  const bool huge = bytes >= kHugePageBytes;
  const std::size_t mapped = huge ? bytes + kHugePageBytes : bytes;
  void* mapping = ::mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) fail(Status::ResourceExhausted, "cannot allocate {} of memory", format_size(bytes));
  mapping_ = {mapping, Unmap{mapped}};
  data_ = static_cast<std::byte*>(mapping);
  if (huge) {
    const auto address = reinterpret_cast<std::uintptr_t>(mapping);
    data_ += round_up(address, kHugePageBytes) - address;
    ::madvise(data_, bytes, MADV_HUGEPAGE);
  }
}

void Buffer::Unmap::operator()(void* mapping) const {
  ::munmap(mapping, bytes);
}

}  // namespace tickwise
