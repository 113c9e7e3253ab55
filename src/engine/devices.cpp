#include "engine/devices.h"

#include <algorithm>

#include "compute/isa.h"
#include "compute/limits.h"
#include "runtime/gpu_choice.h"

namespace tickwise {
namespace {

DeviceInfo describe_cpu() {
  static const std::string name = processor_name().value_or("unknown");
  return {.id = "cpu",
          .name = name,
          .type = "cpu",
          .total_bytes = memory_figure("/", "MemTotal:"),
          .free_bytes = memory_figure("/", "MemAvailable:")};
}

DeviceInfo describe_gpu(const GpuInfo& gpu) {
  DeviceInfo device{.id = gpu.id, .name = gpu.name, .type = "gpu", .gpu_type = "discrete"};
  if (gpu.type == GpuType::Integrated) device.gpu_type = "integrated";
  if (gpu.type == GpuType::Software) device.gpu_type = "software";
  if (gpu.total_bytes > 0) {
    device.total_bytes = gpu.total_bytes;
    device.free_bytes = gpu.free_bytes;
  }
  return device;
}

Backends describe_choice(const GpuChoice& choice, GpuDriver& driver) {
  Backends backends{.selected = choice.gpus.empty() ? "cpu" : std::string(choice.gpus.front().kind()),
                    .available = {"cpu"},
                    .devices = {describe_cpu()},
                    .reason = choice.reason};
  // Whoever asks for the CPU may be avoiding a broken driver.
  if (choice.named && choice.gpus.empty()) return backends;
  for (const GpuInfo& gpu : driver.survey().gpus) {
    backends.devices.push_back(describe_gpu(gpu));
    if (std::ranges::count(backends.available, gpu.kind()) == 0) backends.available.emplace_back(gpu.kind());
  }
  return backends;
}

}  // namespace

Backends probe_backends(std::string_view device) {
  return describe_choice(choose_gpus(device, linked_gpu_driver()), linked_gpu_driver());
}

Backends backends_in_use(const Device& device, std::span<const ModelInfo> models) {
  Backends backends = describe_choice(device.choice(), device.gpu_driver());
  bool uses_gpu = false;
  for (const ModelInfo& model : models) {
    for (const DevicePlan& plan : model.placement) {
      uses_gpu |= plan.id != "cpu";
      const auto holder = std::ranges::find(backends.devices, plan.id, &DeviceInfo::id);
      const auto [weights, kv_pool, scratch, tokenizer, state_slots] = plan.memory;
      if (holder != backends.devices.end())
        holder->model_bytes += weights + kv_pool + scratch + tokenizer + state_slots;
    }
  }
  if (!uses_gpu && backends.selected != "cpu") {
    backends.selected = "cpu";
    backends.reason += " No loaded model has a part there.";
  }
  return backends;
}

CpuDefaults probe_cpu_defaults() {
  CpuDefaults defaults{.instruction_set = std::string(isa_name(select_isa())),
                       .threads = default_threads(allowed_cpus()),
                       .memory_budget = default_memory_budget()};
  for (const Isa isa : available_isas()) defaults.instruction_sets.emplace_back(isa_name(isa));
  return defaults;
}

}  // namespace tickwise
