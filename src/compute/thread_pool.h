#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <thread>
#include <vector>

#include "compute/placement.h"

namespace tickwise {

// Runs the tasks of one phase at a time on the calling thread and `size() - 1` workers.
// Workers spin briefly between phases and then sleep, so an idle pool uses no CPU.
class ThreadPool {
 public:
  explicit ThreadPool(int threads, std::unique_ptr<Placement> placement = std::make_unique<Placement>());
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const { return static_cast<int>(shares_.size()); }
  const Placement& placement() const { return *placement_; }
  // The time so far in phases of more than one task. More threads would not shorten the rest of the caller's time.
  double parallel_seconds() const { return parallel_seconds_.load(std::memory_order_relaxed); }

  // Calls task(index, thread) for each index below `count` and waits for all. `thread` is below size().
  // Each thread takes a contiguous share in order, and then helps with the others' shares.
  // If tasks throw, one of their exceptions is rethrown. One thread at a time may call it, and tasks may not.
  template <class Task>
  void parallel_for(int count, const Task& task) {
    run(count, &task,
        [](const void* erased, int index, int thread) { (*static_cast<const Task*>(erased))(index, thread); });
  }

 private:
  using Invoke = void (*)(const void* task, int index, int thread);

  // The indexes that a thread has left: the first in the low half, the end in the high half.
  struct alignas(64) Share {
    std::atomic<std::uint64_t> range{0};
  };

  void run(int count, const void* task, Invoke invoke);
  void share_out(int count, const void* task, Invoke invoke);
  void work(int thread);
  void drain(int thread);
  void stop();

  std::unique_ptr<Placement> placement_;
  std::thread::id caller_;  // The thread that was last placed as number 0.
  std::vector<Share> shares_;
  const void* task_ = nullptr;
  Invoke invoke_ = nullptr;
  std::exception_ptr failure_;
  std::atomic<bool> failed_{false};
  std::atomic<bool> stopping_{false};
  alignas(64) std::atomic<std::uint32_t> phase_{0};
  alignas(64) std::atomic<int> unfinished_{0};
  std::atomic<double> parallel_seconds_{0};
  std::vector<std::thread> workers_;
};

}  // namespace tickwise
