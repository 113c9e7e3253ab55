#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>

namespace tickwise {

// The part of the memory budget in which callers' threads tokenise. Long texts take turns in it.
class TextMemory {
 public:
  // Tokenising takes up to this many bytes for each of the text's, which is when it is all one word.
  static constexpr std::uint64_t kBytesPerTextByte = 64;

  struct GiveBack {
    std::uint64_t bytes;
    void operator()(TextMemory* memory) const;
  };
  using Lease = std::unique_ptr<TextMemory, GiveBack>;

  explicit TextMemory(std::uint64_t bytes) : capacity_(bytes) {}

  std::size_t longest_text() const { return capacity_ / kBytesPerTextByte; }

  // Waits until there is room for a text that is no longer than longest_text(). A short one never waits.
  Lease lease(std::size_t text_bytes);

 private:
  const std::uint64_t capacity_;
  std::mutex mutex_;
  std::condition_variable freed_;
  std::uint64_t used_ = 0;
};

}  // namespace tickwise
