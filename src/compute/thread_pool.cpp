#include "compute/thread_pool.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"

namespace tickwise {
namespace {

// Long enough to bridge the serial work between two steps, since waking a sleeper takes tens of microseconds.
constexpr auto kLongestSpin = std::chrono::microseconds(500);

// Returns whether `ready` came true in time.
template <class Ready>
bool spin_until(const Ready& ready) {
  constexpr int kSpinsPerYield = 256;
  if (ready()) return true;
  const Clock::time_point deadline = Clock::now() + kLongestSpin;
  do {
    for (int spin = 0; spin < kSpinsPerYield; ++spin) {
      if (ready()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
    // The thread that we wait for may want this core.
    std::this_thread::yield();
  } while (Clock::now() < deadline);
  return false;
}

// Takes the first or the last index of a range. Returns -1 when it is empty.
int take(std::atomic<std::uint64_t>& range, bool from_front) {
  std::uint64_t seen = range.load(std::memory_order_relaxed);
  while (true) {
    const auto first = static_cast<int>(seen & 0xFFFFFFFF);
    const auto end = static_cast<int>(seen >> 32);
    if (first >= end) return -1;
    const std::uint64_t rest = from_front ? seen + 1 : seen - (std::uint64_t{1} << 32);
    if (range.compare_exchange_weak(seen, rest, std::memory_order_acquire)) return from_front ? first : end - 1;
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads, std::unique_ptr<Placement> placement)
    : placement_(std::move(placement)), shares_(std::max(threads, 1)) {
  try {
    for (int thread = 1; thread < size(); ++thread) workers_.emplace_back([this, thread] { work(thread); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() {
  stop();
}

void ThreadPool::stop() {
  stopping_ = true;
  ++phase_;
  phase_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int count, const void* task, Invoke invoke) {
  if (count == 1) invoke(task, 0, 0);
  if (count <= 1) return;
  const Clock::time_point start = Clock::now();
  if (size() == 1) {
    for (int index = 0; index < count; ++index) invoke(task, index, 0);
  } else {
    share_out(count, task, invoke);
  }
  parallel_seconds_.store(parallel_seconds() + seconds_since(start), std::memory_order_relaxed);
}

// The phase ends when its tasks are done, not when every worker has turned up: one that the system has
// descheduled delays nobody unless it holds a task.
void ThreadPool::share_out(int count, const void* task, Invoke invoke) {
  if (std::exchange(caller_, std::this_thread::get_id()) != std::this_thread::get_id()) placement_->bind_thread(0);
  task_ = task;
  invoke_ = invoke;
  unfinished_.store(count, std::memory_order_relaxed);
  for (int thread = 0; thread < size(); ++thread) {
    const std::uint64_t first = std::int64_t{count} * thread / size();
    const std::uint64_t end = std::int64_t{count} * (thread + 1) / size();
    shares_[thread].range.store(end << 32 | first, std::memory_order_release);
  }
  ++phase_;
  phase_.notify_all();
  drain(0);
  if (!spin_until([this] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
    for (int left = unfinished_; left != 0; left = unfinished_) unfinished_.wait(left);
  }
  if (failed_) {
    failed_ = false;
    std::rethrow_exception(std::exchange(failure_, nullptr));
  }
}

void ThreadPool::work(int thread) {
  placement_->bind_thread(thread);
  std::uint32_t seen = 0;
  while (true) {
    if (!spin_until([&] { return phase_.load(std::memory_order_relaxed) != seen; })) phase_.wait(seen);
    seen = phase_;
    if (stopping_) return;
    drain(thread);
  }
}

void ThreadPool::drain(int thread) {
  int finished = 0;
  for (int distance = 0; distance < size(); ++distance) {
    // Helpers take from the back, so that the owner keeps streaming through memory in order.
    std::atomic<std::uint64_t>& range = shares_[(thread + distance) % size()].range;
    for (int index = take(range, distance == 0); index >= 0; index = take(range, distance == 0)) {
      try {
        invoke_(task_, index, thread);
      } catch (...) {
        if (!failed_.exchange(true)) failure_ = std::current_exception();
      }
      ++finished;
    }
  }
  if (finished > 0 && unfinished_.fetch_sub(finished) == finished) unfinished_.notify_one();
}

}  // namespace tickwise
