#include <dirent.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ctime>
#include <fstream>

#include "telemetry/families.h"
#include "telemetry/text.h"

namespace tickwise::telemetry {
namespace {

double read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

// /proc/self/stat, by the field numbers of proc(5).
class ProcessStat {
 public:
  ProcessStat() {
    std::getline(std::ifstream("/proc/self/stat"), line_, '\0');
    // The second field is the program's name in brackets, and may hold anything.
    const std::size_t name_end = line_.rfind(") ");
    if (name_end != std::string::npos) fields_ = split(std::string_view(line_).substr(name_end + 2), ' ');
  }

  std::optional<double> field(std::size_t number, double unit = 1) const {
    const auto value = number - 3 < fields_.size() ? to_number<double>(fields_[number - 3]) : std::nullopt;
    return value ? std::optional(*value * unit) : std::nullopt;
  }

 private:
  std::string line_;
  std::vector<std::string_view> fields_;
};

std::optional<double> start_time() {
  const auto after_boot = ProcessStat().field(22, 1 / static_cast<double>(sysconf(_SC_CLK_TCK)));
  if (!after_boot) return std::nullopt;
  return read_clock(CLOCK_REALTIME) - read_clock(CLOCK_BOOTTIME) + *after_boot;
}

std::optional<double> open_descriptors() {
  constexpr const char* kFolder = "/proc/self/fd";
  // Since Linux 6.2 the folder's size is the count, which saves listing every connection.
  struct stat status {};
  if (stat(kFolder, &status) == 0 && status.st_size > 0) return status.st_size;
  DIR* folder = opendir(kFolder);
  if (folder == nullptr) return std::nullopt;
  int entries = 0;
  while (readdir(folder) != nullptr) ++entries;
  closedir(folder);
  return entries - 3;  // Less ".", ".." and the listing's own.
}

std::optional<double> descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return std::nullopt;
  return limit.rlim_cur;
}

}  // namespace

void encode_process(Encoder& encoder) {
  const auto gauge = [&](std::string_view name, std::optional<double> value, std::string_view help) {
    encoder.family(name, MetricKind::Gauge, help);
    if (value) encoder.value({}, *value);
  };
  static const std::optional<double> started = start_time();
  const ProcessStat now;
  encoder.family("process_cpu_seconds_total", MetricKind::Counter, "User and system CPU time.");
  encoder.value({}, read_clock(CLOCK_PROCESS_CPUTIME_ID));
  gauge("process_resident_memory_bytes", now.field(24, static_cast<double>(sysconf(_SC_PAGESIZE))), "Resident memory.");
  gauge("process_virtual_memory_bytes", now.field(23), "Virtual memory.");
  gauge("process_threads", now.field(20), "Threads.");
  gauge("process_open_fds", open_descriptors(), "Open file descriptors.");
  gauge("process_max_fds", descriptor_limit(), "The limit on open file descriptors.");
  gauge("process_start_time_seconds", started, "When the process started, in Unix time.");
}

}  // namespace tickwise::telemetry
