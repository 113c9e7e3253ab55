#include "text/jinja/budget.h"

#include "base/error.h"

namespace tickwise::jinja {
namespace {

thread_local Budget* current = nullptr;

}  // namespace

Budget::Budget(const Limits& limits) : limits_(limits), outer_(std::exchange(current, this)) {}

Budget::~Budget() {
  current = outer_;
}

void Budget::spend_bytes(std::size_t count) {
  if (current == nullptr) return;
  current->spent_bytes_ += count;
  if (current->spent_bytes_ / kBytesPerStep > current->limits_.steps) {
    refuse("rendering takes more than the limit of {} steps", current->limits_.steps);
  }
}

void Budget::check_string_size(std::size_t bytes) {
  if (current != nullptr && bytes > current->limits_.string_bytes) {
    refuse("a string is longer than the limit of {} bytes", current->limits_.string_bytes);
  }
}

MemoryCharge::~MemoryCharge() {
  if (bytes_ != 0 && current != nullptr) current->memory_bytes_ -= bytes_;
}

void MemoryCharge::add(std::size_t bytes) {
  if (current == nullptr) return;
  if (bytes > current->limits_.memory_bytes - current->memory_bytes_) {
    refuse("rendering needs more than the limit of {} bytes of memory", current->limits_.memory_bytes);
  }
  current->memory_bytes_ += bytes;
  bytes_ += bytes;
}

DepthGuard::DepthGuard(int& depth, int limit) : depth_(depth) {
  check_depth(depth + 1, limit);
  ++depth_;
}

void check_depth(int depth, int limit) {
  if (depth > limit) refuse("nesting is deeper than the limit of {} levels", limit);
}

}  // namespace tickwise::jinja
