#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/device.h"
#include "runtime/layers.h"
#include "runtime/memory_budget.h"
#include "tickwise/error.h"

// Which device holds what of a model. It reads no weights and allocates nothing on a GPU.
namespace tickwise {

struct ModelNeeds {
  struct Pass {
    Program program;
    BackendOptions limits;
  };
  MemoryDemand demand;       // Without what the passes take.
  std::vector<Pass> passes;  // The model's own, and then its draft model's.
  std::optional<int> gpu_layers;
};

// What one device holds of a model and its draft model.
struct DeviceShare {
  BackendFootprint held;
  std::uint64_t scratch_per_page = 0;
  int most_pages = INT_MAX;
  int most_state_slots = INT_MAX;

  // Adds it to a demand.
  MemoryDemand on_top_of(MemoryDemand demand) const;
};

struct PlacedModel {
  MemoryDemand demand;                  // As in ModelNeeds.
  std::vector<Assignment> assignments;  // For each pass.
  std::vector<DeviceShare> shares;      // For each device.
  std::string reason;                   // Sentences.

  bool uses(int device) const;
  bool uses_gpus() const { return assignments.front().layers.front() != kHost; }
  // What it asks of one GPU's memory.
  MemoryDemand gpu_demand(int device) const;
  // And of the host's, which some GPUs share.
  MemoryDemand host_demand(const Device& device) const;
};

// Bytes for each device. The host's entry is not used.
using GpuBytes = std::vector<std::uint64_t>;

// Whether the model must be refused, rather than run on the CPU, when no GPU can take it.
bool insists_on_gpus(const Device& device, std::optional<int> gpu_layers);
// Whether the CPU might serve a model that met this error on GPUs, and PlacedModel::reason if it does.
bool is_gpu_refusal(const Error& error);
std::string fallback_reason(const Error& error);

PlacedModel place_on_host(const ModelNeeds& model, const Device& device, std::string reason);

// Places each model with room for a useful context, and takes that from `room`. Where not all fit, the smallest comes
// first, and none takes more than an equal share of what is left. Throws Status::ResourceExhausted or
// Status::Unimplemented for one that insists on GPUs and cannot have them.
std::vector<PlacedModel> place_models(std::span<const ModelNeeds> models, const Device& device, GpuBytes& room);

}  // namespace tickwise
