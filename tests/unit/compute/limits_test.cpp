#include "compute/limits.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <numeric>

#include "support/files.h"

namespace tickwise {
namespace {

constexpr std::uint64_t kGiB = std::uint64_t{1} << 30;

// A host with 64 CPUs, and 256 GiB of which 200 are available.
class Limits : public ::testing::Test {
 protected:
  Limits() : all_cpus_(64) {
    std::iota(all_cpus_.begin(), all_cpus_.end(), 0);
    root_.write("proc/meminfo", "MemTotal:  268435456 kB\nMemFree:  1024 kB\nMemAvailable:  209715200 kB\n");
  }

  void join_version_2(std::string_view group) {
    root_.write("proc/self/cgroup", fmt::format("0::{}\n", group));
    root_.write("proc/self/mountinfo",
                "22 1 8:1 / / rw,relatime - ext4 /dev/sda1 rw\n"
                "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
  }

  void join_version_1(std::string_view group, std::string_view mounted) {
    root_.write("proc/self/cgroup", fmt::format("5:cpuset:/\n4:memory:{0}\n3:cpu,cpuacct:{0}\n0::/\n", group));
    root_.write("proc/self/mountinfo",
                fmt::format("31 30 0:27 / /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
                            "32 30 0:28 {0} /sys/fs/cgroup/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
                            "33 30 0:29 {0} /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n",
                            mounted));
  }

  void set(std::string_view file, std::string_view value) {
    root_.write(fmt::format("sys/fs/cgroup/{}", file), fmt::format("{}\n", value));
  }

  int threads() const { return default_threads(all_cpus_, root_.path()); }
  std::uint64_t memory() const { return default_memory_budget(root_.path()); }

  test::TempDir root_;
  std::vector<int> all_cpus_;
};

TEST_F(Limits, ThreadsAreThePhysicalCoresInTheAffinityMask) {
  for (int cpu = 0; cpu < 8; ++cpu) {
    root_.write(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu),
                fmt::format("{},{}\n", cpu % 4, cpu % 4 + 4));
  }
  EXPECT_EQ(default_threads({0, 1, 2, 3, 4, 5, 6, 7}, root_.path()), 4);
  EXPECT_EQ(default_threads({0, 1, 2}, root_.path()), 3);
  EXPECT_EQ(default_threads({0, 4, 1, 5}, root_.path()), 2);
}

TEST_F(Limits, AQuotaIsRoundedDownButLeavesOneThread) {
  const std::pair<int, int> cases[] = {{200000, 2}, {150000, 1}, {50000, 1}, {390000, 3}, {10000000, 64}, {-1, 64}};
  for (const auto& [quota, expected] : cases) {
    join_version_2("/");
    set("cpu.max", quota < 0 ? "max 100000" : fmt::format("{} 100000", quota));
    EXPECT_EQ(threads(), expected) << "version 2, quota " << quota;

    join_version_1("/docker/abc", "/docker/abc");
    set("cpu,cpuacct/cpu.cfs_quota_us", std::to_string(quota));
    set("cpu,cpuacct/cpu.cfs_period_us", "100000");
    EXPECT_EQ(threads(), expected) << "version 1, quota " << quota;
  }
}

TEST_F(Limits, TheTightestOfNestedGroupsHoldsInVersion2) {
  join_version_2("/pods/pod1/app");
  set("pods/cpu.max", "800000 100000");
  set("pods/pod1/cpu.max", "150000 50000");
  set("pods/pod1/app/cpu.max", "max 100000");
  set("pods/pod2/cpu.max", "100000 100000");
  set("pods/memory.max", std::to_string(4 * kGiB));
  set("pods/pod1/memory.max", "max");
  set("pods/pod1/app/memory.max", std::to_string(8 * kGiB));
  EXPECT_EQ(threads(), 3);
  EXPECT_EQ(memory(), 4 * kGiB);
  set("pods/pod1/memory.high", std::to_string(3 * kGiB));
  EXPECT_EQ(memory(), 3 * kGiB);
}

TEST_F(Limits, TheTightestOfNestedGroupsHoldsInVersion1) {
  join_version_1("/docker/abc/worker", "/docker");
  set("cpu,cpuacct/abc/cpu.cfs_quota_us", "400000");
  set("cpu,cpuacct/abc/cpu.cfs_period_us", "100000");
  set("memory/abc/memory.limit_in_bytes", std::to_string(6 * kGiB));
  set("memory/abc/worker/memory.limit_in_bytes", std::to_string(2 * kGiB));
  EXPECT_EQ(threads(), 4);
  EXPECT_EQ(memory(), 2 * kGiB);
}

TEST_F(Limits, WithoutAMemoryLimitTheBudgetIsTheAvailableRam) {
  EXPECT_EQ(memory(), 200 * kGiB);
  join_version_2("/");
  set("memory.max", "max");
  EXPECT_EQ(memory(), 200 * kGiB);
  join_version_1("/", "/");
  set("memory/memory.limit_in_bytes", "9223372036854771712");
  EXPECT_EQ(memory(), 200 * kGiB);
}

TEST_F(Limits, UnreadableFilesAreIgnored) {
  join_version_2("/");
  set("cpu.max", "200000 0");
  set("memory.max", "");
  EXPECT_EQ(threads(), 64);
  EXPECT_EQ(memory(), 200 * kGiB);

  const test::TempDir empty;
  EXPECT_EQ(default_threads({0, 1, 2}, empty.path()), 3);
  EXPECT_GT(default_memory_budget(empty.path()), 0U);
}

TEST(ThisMachine, HasCpusAndMemory) {
  const std::vector<int> cpus = allowed_cpus();
  EXPECT_LE(default_threads(cpus), std::ssize(cpus));
  EXPECT_GT(default_memory_budget(), 0U);
}

}  // namespace
}  // namespace tickwise
