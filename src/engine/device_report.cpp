#include "engine/device_report.h"

#include <utility>

namespace tickwise {

void DeviceReport::set_memory(std::span<const DevicePlan> plans) {
  using telemetry::MemoryKind;
  const std::lock_guard lock(mutex_);
  for (const DevicePlan& plan : plans) {
    if (plan.id != "cpu") gpus_.insert(plan.id);
  }
  for (const auto& [kind, part] :
       {std::pair(MemoryKind::Weights, &MemoryPlan::weights), std::pair(MemoryKind::KvPool, &MemoryPlan::kv_pool),
        std::pair(MemoryKind::Scratch, &MemoryPlan::scratch), std::pair(MemoryKind::Tokenizer, &MemoryPlan::tokenizer),
        std::pair(MemoryKind::StateSlots, &MemoryPlan::state_slots)}) {
    std::uint64_t on_host = 0;
    std::uint64_t on_gpus = 0;
    for (const DevicePlan& plan : plans) (plan.id == "cpu" ? on_host : on_gpus) += plan.memory.*part;
    telemetry_.set_memory(telemetry::Device::Cpu, kind, on_host);
    if (!gpus_.empty()) telemetry_.set_memory(telemetry::Device::Gpu, kind, on_gpus);
  }
}

void DeviceReport::set_peaks(const ModelInfo& model) {
  const std::lock_guard lock(mutex_);
  if (model.peak_bytes_per_second > 0) {
    telemetry_.set_peaks(telemetry::Device::Cpu, model.peak_bytes_per_second, model.peak_operations_per_second);
  }
  if (gpus_.size() > 1) {
    // One GPU's peaks are no roof for the work of several.
    telemetry_.set_peaks(telemetry::Device::Gpu, 0, 0);
  } else if (model.gpu_peak_bytes_per_second > 0) {
    telemetry_.set_peaks(telemetry::Device::Gpu, model.gpu_peak_bytes_per_second, model.gpu_peak_operations_per_second);
  }
}

}  // namespace tickwise
