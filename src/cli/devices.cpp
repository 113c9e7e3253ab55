#include "tickwise/devices.h"

#include <fmt/format.h>

#include "base/units.h"
#include "cli/commands.h"
#include "cli/output.h"

namespace tickwise::cli {
namespace {

std::string size_or_unknown(std::optional<std::uint64_t> bytes) {
  return bytes ? format_size(*bytes) : "unknown";
}

}  // namespace

int devices(const Options& /*options*/) {
  const Backends backends = probe_backends();
  const CpuDefaults cpu = probe_cpu_defaults();
  print(row("Back end", fmt::format("{} (available: {})", backends.selected, fmt::join(backends.available, ", "))));
  print(row("  Why", backends.reason));
  for (const DeviceInfo& device : backends.devices) {
    print(row("Device", fmt::format("{}: {}", device.id, device.name)));
    if (!device.gpu_type.empty()) print(row("  Type", device.gpu_type));
    print(row("  Memory", fmt::format("{} total, {} free", size_or_unknown(device.total_bytes),
                                      size_or_unknown(device.free_bytes))));
    if (device.type != "cpu") continue;
    print(row("  Budget", format_size(cpu.memory_budget) + " (--memory)"));
    print(row("  Threads", fmt::format("{} (--threads)", cpu.threads)));
    print(row("  Kernels",
              fmt::format("{} (available: {})", cpu.instruction_set, fmt::join(cpu.instruction_sets, ", "))));
  }
  return 0;
}

}  // namespace tickwise::cli
