#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "program/gpu.h"

// A test program that links this has a GPU driver without ggml. It has no GPUs, but while a FakeGpus exists.
namespace tickwise::test {

// It runs the reference back end. Its faults may be set from any thread.
struct FakeGpu {
  static constexpr double kSyncShare = 0.5;  // Of each stretch's time.
  static constexpr Peaks kPeaks = {.bytes_per_second = 5e11, .operations_per_second = 2e13};
  static constexpr std::uint64_t kStagingBytes = 4096;  // On the host, for each back end.
  static constexpr std::uint64_t kScratchPerPage = 64;

  GpuInfo info;              // `free_bytes` is what is free with no back end on it. Change it only while nothing loads.
  bool cpu_kernels = false;  // It runs our kernels instead, so that a split changes no bit of an engine's answers.
  int most_pages = INT_MAX;
  int most_state_slots = INT_MAX;

  std::atomic<bool> lost = false;           // Its back ends' runs, pages and states throw, and so does making one.
  std::atomic<bool> fail_next_run = false;  // Once, with kDeviceOutOfMemory.
  std::atomic<bool> fail_next_allocation = false;  // Once, while a back end is made.
  std::atomic<bool> unsupported = false;           // No part can run on it.

  std::atomic<std::uint64_t> allocated = 0;  // Bytes. A back end that would pass the free memory is refused.
  std::atomic<bool> reports_use = true;      // Otherwise a survey finds all of its memory free.
  std::atomic<int> stretches_run = 0;        // One counts as replayed if it has run with as many tokens before.
};

// It must outlive the engines and runtimes that use it, and no other may exist at the same time.
class FakeGpus {
 public:
  FakeGpus();
  ~FakeGpus();
  FakeGpus(const FakeGpus&) = delete;
  FakeGpus& operator=(const FakeGpus&) = delete;

  // It is named "Fake GPU N", and has the next index of its kind.
  FakeGpu& add(std::uint64_t bytes = std::uint64_t{4} << 30, GpuType type = GpuType::Discrete,
               const std::string& kind = "vulkan");

  std::deque<FakeGpu> gpus;
  std::vector<std::string> kinds = {"cuda", "vulkan"};
  std::string version = "fake 1";
  std::atomic<int> surveys = 0;
};

}  // namespace tickwise::test
