#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tickwise {

// What a probe cannot tell is "unknown" or unset.
struct DeviceInfo {
  std::string id;
  std::string name;
  std::string type;
  std::optional<std::uint64_t> total_bytes;  // The machine's memory, whatever a cgroup allows of it.
  std::optional<std::uint64_t> free_bytes;
};

struct Backends {
  std::string selected;  // The one that an engine uses.
  std::vector<std::string> available;
  std::vector<DeviceInfo> devices;
};

// Needs no engine. It reads a few small files of /proc, and never waits for a step.
Backends probe_backends();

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
