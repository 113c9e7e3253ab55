#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tickwise {

// What a probe cannot tell is "unknown" or unset.
struct DeviceInfo {
  std::string id;  // "cpu", or as EngineOptions::device names a GPU: "vulkan:0".
  std::string name;
  std::string type;                          // "cpu" or "gpu".
  std::optional<std::uint64_t> total_bytes;  // For the CPU, the machine's memory, whatever a cgroup allows of it.
  std::optional<std::uint64_t> free_bytes;
  std::string gpu_type;           // "discrete", "integrated" or "software". Empty for the CPU.
  std::uint64_t model_bytes = 0;  // The most that an engine's loaded models may keep in it.
};

struct Backends {
  std::string selected;                // "cpu", "vulkan" or "cuda".
  std::vector<std::string> available;  // Those of them that have a device.
  std::vector<DeviceInfo> devices;     // The CPU first.
  std::string reason;                  // Why that one is selected.
};

// What an engine would select with this EngineOptions::device. Unless that is "cpu", the first call starts the GPU
// drivers. Throws Error for a device that is misspelt or missing.
Backends probe_backends(std::string_view device = "auto");

// What an engine would use of the processor, unless its options say otherwise.
struct CpuDefaults {
  std::string instruction_set;
  std::vector<std::string> instruction_sets;  // All that it runs, slowest first.
  int threads = 0;
  std::uint64_t memory_budget = 0;  // Bytes.
};

// Throws Error if TICKWISE_ISA names a set that the processor lacks.
CpuDefaults probe_cpu_defaults();

}  // namespace tickwise
