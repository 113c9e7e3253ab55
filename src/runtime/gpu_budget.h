#pragma once

#include <cstdint>
#include <span>

#include "runtime/placed_model.h"

// The arithmetic of memory across the host and the GPUs.
namespace tickwise {

// What is left free on a GPU of this size: for its driver, its compiled kernels and other programs.
std::uint64_t gpu_reserve(std::uint64_t total_bytes);

// A model's state slots and pool have one size on all of its devices.
struct ModelPlan {
  PlacedModel placed;
  Allotment allotment;  // Its bytes are the host's.
  GpuBytes gpu_bytes;
};

// As MemoryBudget::allot, with the sizes that the tightest device allows.
ModelPlan allot_across_devices(PlacedModel model, std::span<const PlacedModel> others, const Device& device,
                               const MemoryBudget& host, const GpuBytes& room);

// What the loaded models have been promised of each GPU.
class GpuBudget {
 public:
  explicit GpuBudget(const Device& device)
      : device_(device), taken_(device.gpu_count() + 1), free_when_empty_(taken_.size()) {}

  // What further models may have now. A GPU that the driver no longer lists has none.
  GpuBytes room();

  void take(const GpuBytes& bytes);
  void give_back(const GpuBytes& bytes);

 private:
  const Device& device_;
  GpuBytes taken_;
  GpuBytes free_when_empty_;
};

}  // namespace tickwise
