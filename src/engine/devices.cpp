#include "tickwise/devices.h"

#include "compute/isa.h"
#include "compute/limits.h"

namespace tickwise {

Backends probe_backends() {
  static const std::string name = processor_name().value_or("unknown");
  const DeviceInfo cpu{.id = "cpu",
                       .name = name,
                       .type = "cpu",
                       .total_bytes = memory_figure("/", "MemTotal:"),
                       .free_bytes = memory_figure("/", "MemAvailable:")};
  return {.selected = "cpu", .available = {"cpu"}, .devices = {cpu}};
}

CpuDefaults probe_cpu_defaults() {
  CpuDefaults defaults{.instruction_set = std::string(isa_name(select_isa())),
                       .threads = default_threads(allowed_cpus()),
                       .memory_budget = default_memory_budget()};
  for (const Isa isa : available_isas()) defaults.instruction_sets.emplace_back(isa_name(isa));
  return defaults;
}

}  // namespace tickwise
