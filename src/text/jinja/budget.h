#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "text/jinja/limits.h"

namespace tickwise::jinja {

// While one exists, all work that its thread does on values counts against the limits, and work past them is
// refused. It belongs to the thread, rather than being passed along, so that no string or list can grow uncounted.
class Budget {
 public:
  explicit Budget(const Limits& limits);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  static void spend_steps(std::size_t count = 1) { spend_bytes(count * kBytesPerStep); }
  static void spend_characters(std::size_t count) { spend_bytes(count * kBytesPerCharacter); }
  static void spend_bytes(std::size_t count);
  static void check_string_size(std::size_t bytes);

 private:
  friend class MemoryCharge;
  static constexpr std::uint64_t kBytesPerStep = 64;
  static constexpr std::uint64_t kBytesPerCharacter = 8;

  Limits limits_;
  std::uint64_t spent_bytes_ = 0;
  std::size_t memory_bytes_ = 0;
  Budget* outer_;
};

// The memory of one value. What was charged to a Budget must not outlive it.
class MemoryCharge {
 public:
  MemoryCharge() = default;
  MemoryCharge(MemoryCharge&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  MemoryCharge& operator=(MemoryCharge&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~MemoryCharge();

  void add(std::size_t bytes);

 private:
  std::size_t bytes_ = 0;
};

// Counts one level of a recursion for as long as it lives.
class DepthGuard {
 public:
  DepthGuard(int& depth, int limit);
  ~DepthGuard() { --depth_; }
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;

 private:
  int& depth_;
};

void check_depth(int depth, int limit);

}  // namespace tickwise::jinja
