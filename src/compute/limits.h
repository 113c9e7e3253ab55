#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

// What the machine and the container let this process use. `root` is the folder that holds proc/ and sys/.
namespace tickwise {

// The numbers of the CPUs in this process's affinity mask.
std::vector<int> allowed_cpus();

// The physical cores among `cpus`, or the cgroup's CPU quota rounded down if that is less. At least 1.
int default_threads(const std::vector<int>& cpus, const std::filesystem::path& root = "/");

// Bytes: the cgroup's memory limit, or the available RAM where there is none or the machine has less than it.
std::uint64_t default_memory_budget(const std::filesystem::path& root = "/");

// One of /proc/meminfo's figures, such as "MemTotal:", in bytes.
std::optional<std::uint64_t> memory_figure(const std::filesystem::path& root, const std::string& label);

// As /proc/cpuinfo gives it, which on Arm it mostly does not.
std::optional<std::string> processor_name(const std::filesystem::path& root = "/");

}  // namespace tickwise
