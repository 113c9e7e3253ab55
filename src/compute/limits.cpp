#include "compute/limits.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <set>
#include <sstream>
#include <string>
#include <thread>

#include "base/error.h"

namespace tickwise {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> split(std::istream&& stream, char separator) {
  std::vector<std::string> parts;
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

// A file that cannot be read has no lines: every source here is optional.
std::vector<std::string> lines_of(const fs::path& file) {
  return split(std::ifstream(file), '\n');
}

bool lists(const std::string& comma_separated, const std::string& name) {
  const std::vector<std::string> names = split(std::istringstream(comma_separated), ',');
  return std::ranges::find(names, name) != names.end();
}

// The positive numbers that a file starts with. "max" and -1, the two spellings of no limit, give none.
std::vector<std::int64_t> numbers_in(const fs::path& file) {
  std::ifstream stream(file);
  std::vector<std::int64_t> numbers;
  for (std::int64_t number = 0; stream >> number && number > 0;) numbers.push_back(number);
  return numbers;
}

// This process's group in the hierarchy of a version 1 controller, or in version 2's if `controller` is empty.
std::optional<fs::path> own_group(const fs::path& root, const std::string& controller) {
  for (const std::string& line : lines_of(root / "proc/self/cgroup")) {  // id:controllers:path
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (controller.empty() ? controllers.empty() : lists(controllers, controller)) return line.substr(second + 1);
  }
  return std::nullopt;
}

// The folders of that group and of the groups above it, since any of them may hold the tightest limit.
std::vector<fs::path> group_folders(const fs::path& root, const std::string& controller) {
  const std::optional<fs::path> group = own_group(root, controller);
  if (!group) return {};
  std::vector<fs::path> folders;
  for (const std::string& line : lines_of(root / "proc/self/mountinfo")) {
    // id parent device subtree mount-point options [tags] - type source controllers
    const std::vector<std::string> fields = split(std::istringstream(line), ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (controller.empty() ? type != "cgroup2" : type != "cgroup" || !lists(fields.back(), controller)) continue;
    folders.push_back(root / fs::path(fields[4]).relative_path());
    // A container mounts only its own subtree, while the group's path may still start at the host's root.
    for (const fs::path& name : group->lexically_relative(fields[3])) {
      if (name == "." || name == "..") break;
      folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

// In whole CPUs, rounded down: a thread more than the quota gets all of them throttled.
std::int64_t cpu_quota(const fs::path& root) {
  std::int64_t quota = std::numeric_limits<std::int64_t>::max();
  for (const fs::path& folder : group_folders(root, "")) {
    const std::vector<std::int64_t> time_and_period = numbers_in(folder / "cpu.max");
    if (time_and_period.size() == 2) quota = std::min(quota, time_and_period[0] / time_and_period[1]);
  }
  for (const fs::path& folder : group_folders(root, "cpu")) {
    const std::vector<std::int64_t> time = numbers_in(folder / "cpu.cfs_quota_us");
    const std::vector<std::int64_t> period = numbers_in(folder / "cpu.cfs_period_us");
    if (!time.empty() && !period.empty()) quota = std::min(quota, time[0] / period[0]);
  }
  return quota;
}

std::int64_t physical_cores(const std::vector<int>& cpus, const fs::path& root) {
  std::set<std::string> cores;  // Each is known by the list of its hardware threads.
  for (const int cpu : cpus) {
    const std::vector<std::string> siblings =
        lines_of(root / fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings.front());
  }
  return std::ssize(cores);
}

}  // namespace

std::optional<std::uint64_t> memory_figure(const fs::path& root, const std::string& label) {
  for (const std::string& line : lines_of(root / "proc/meminfo")) {
    std::istringstream words(line);
    std::string first;
    std::uint64_t kibibytes = 0;
    if (words >> first >> kibibytes && first == label) return kibibytes << 10;
  }
  return std::nullopt;
}

std::optional<std::string> processor_name(const fs::path& root) {
  for (const std::string& line : lines_of(root / "proc/cpuinfo")) {
    const std::size_t separator = line.find(": ");
    if (line.starts_with("model name") && separator != std::string::npos) return line.substr(separator + 2);
  }
  return std::nullopt;
}

std::vector<int> allowed_cpus() {
  std::vector<cpu_set_t> mask(8);  // One set holds 1,024 CPUs, and the kernel refuses a mask smaller than its own.
  const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
  const bool known = ::sched_getaffinity(0, bytes, mask.data()) == 0;
  const std::size_t candidates = known ? bytes * 8 : std::thread::hardware_concurrency();
  std::vector<int> cpus;
  for (std::size_t cpu = 0; cpu < candidates; ++cpu) {
    if (!known || CPU_ISSET_S(cpu, bytes, mask.data())) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

int default_threads(const std::vector<int>& cpus, const fs::path& root) {
  return static_cast<int>(std::max<std::int64_t>(1, std::min(physical_cores(cpus, root), cpu_quota(root))));
}

std::uint64_t default_memory_budget(const fs::path& root) {
  std::uint64_t limit = std::numeric_limits<std::uint64_t>::max();
  const auto lower_to = [&](const fs::path& file) {
    for (const std::uint64_t bytes : numbers_in(file)) limit = std::min(limit, bytes);
  };
  for (const fs::path& folder : group_folders(root, "")) {
    lower_to(folder / "memory.max");
    lower_to(folder / "memory.high");
  }
  for (const fs::path& folder : group_folders(root, "memory")) lower_to(folder / "memory.limit_in_bytes");

  // Version 1 spells "no limit" as a huge number.
  const std::uint64_t total =
      memory_figure(root, "MemTotal:").value_or(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  return limit < total ? limit : memory_figure(root, "MemAvailable:").value_or(total);
}

}  // namespace tickwise
