#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "program/gpu.h"

namespace tickwise {

// The GPUs that models may use.
struct GpuChoice {
  std::vector<GpuInfo> gpus;  // In the order in which they are filled. Empty for the CPU alone.
  bool named = false;         // It is not "auto", so no model may go to the CPU in their place.
  std::string reason;         // A sentence.
};

// Resolves an EngineOptions::device. For "cpu", and for one that is misspelt, it starts no driver.
// Throws Status::InvalidArgument for a misspelling, Status::Unimplemented for a kind that the build lacks, and
// Status::Unavailable for a GPU that is not there.
GpuChoice choose_gpus(std::string_view device, GpuDriver& driver);

// "vulkan:0 (Its Name)"
std::string label_of(const GpuInfo& gpu);

}  // namespace tickwise
