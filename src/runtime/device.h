#pragma once

#include <memory>
#include <span>
#include <utility>

#include "compute/isa.h"
#include "compute/thread_pool.h"
#include "program/gpu.h"
#include "runtime/gpu_choice.h"

namespace tickwise {

// Where programs run: an instruction set, the threads that all models share, and the GPUs that they may use.
// In `op_devices`, kHost is the CPU and GPUs count from 1. Its const methods may be called from any thread.
class Device {
 public:
  Device(Isa isa, int threads, GpuDriver& driver, GpuChoice choice)
      : isa_(isa), pool_(threads, place_by_topology(threads)), driver_(driver), choice_(std::move(choice)) {}

  Isa isa() const { return isa_; }
  int threads() const { return pool_.size(); }
  ThreadPool& pool() { return pool_; }

  GpuDriver& gpu_driver() const { return driver_; }
  const GpuChoice& choice() const { return choice_; }
  int gpu_count() const { return static_cast<int>(choice_.gpus.size()); }
  const GpuInfo& gpu(int device) const { return choice_.gpus[device - 1]; }

  // Of the host's part, with the rows that pass between the parts.
  BackendFootprint host_footprint(const Program& program, std::span<const int> op_devices,
                                  const BackendOptions& options) const;
  // Zeros for a GPU that has no op.
  GpuFootprint gpu_footprint(const Program& program, std::span<const int> op_devices, int device,
                             const BackendOptions& options) const;
  std::unique_ptr<Backend> make_backend(Program program, std::span<const int> op_devices,
                                        const BackendOptions& options);

 private:
  Isa isa_;
  ThreadPool pool_;
  GpuDriver& driver_;
  GpuChoice choice_;
};

}  // namespace tickwise
