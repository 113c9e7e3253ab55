#include "compute/thread_pool.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <latch>
#include <random>

#include "base/error.h"
#include "compute/isa.h"
#include "compute/limits.h"
#include "support/errors.h"

namespace tickwise {
namespace {

TEST(ThreadPool, RunsEachTaskOncePerPhase) {
  std::mt19937 random(1);
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    for (int phase = 0; phase < 2000; ++phase) {
      std::vector<int> runs(random() % 40);
      pool.parallel_for(static_cast<int>(runs.size()),
                        [&](int index, int thread) { runs[index] += thread < threads ? 1 : 2; });
      ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
    }
  }
}

TEST(ThreadPool, WakesSleepingWorkers) {
  ThreadPool pool(3);
  for (int phase = 0; phase < 3; ++phase) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::latch all_present(3);
    std::vector<int> tasks_of(3);
    pool.parallel_for(3, [&](int /*index*/, int thread) {
      ++tasks_of[thread];
      all_present.arrive_and_wait();
    });
    EXPECT_EQ(tasks_of, std::vector<int>(3, 1));
  }
}

TEST(ThreadPool, PassesOnAnExceptionAndGoesOn) {
  ThreadPool pool(3);
  EXPECT_REFUSED(pool.parallel_for(50,
                                   [](int index, int /*thread*/) {
                                     if (index % 7 == 6) refuse("task {}", index);
                                   }),
                 "task ");
  std::atomic<int> runs = 0;
  pool.parallel_for(50, [&](int /*index*/, int /*thread*/) { ++runs; });
  EXPECT_EQ(runs, 50);
}

// The first two processors are described to hwloc as two NUMA nodes.
TEST(Placement, BindsEachThreadToItsNode) {
  const std::vector<int> cpus = allowed_cpus();
  ASSERT_GE(cpus.size(), 2U) << "this test needs two processors";
  ::setenv("HWLOC_SYNTHETIC", fmt::format("package:2 numa:1 core:1 pu:1(indexes={},{})", cpus[0], cpus[1]).c_str(), 1);
  ::setenv("HWLOC_THISSYSTEM", "1", 1);
  ThreadPool pool(2, place_by_topology(2));
  ::unsetenv("HWLOC_SYNTHETIC");
  ::unsetenv("HWLOC_THISSYSTEM");
  EXPECT_EQ(pool.placement().nodes(), 2);
  std::vector<std::vector<int>> cpus_of(2);
  std::latch both_present(2);
  std::thread([&] {
    pool.parallel_for(2, [&](int /*index*/, int thread) {
      cpus_of[thread] = allowed_cpus();
      both_present.arrive_and_wait();
    });
  }).join();
  EXPECT_EQ(cpus_of, (std::vector<std::vector<int>>{{cpus[0]}, {cpus[1]}}));
}

TEST(Isa, TheVariableForcesOne) {
  for (const Isa isa : available_isas()) {
    ::setenv("TICKWISE_ISA", std::string(isa_name(isa)).c_str(), 1);
    EXPECT_EQ(select_isa(), isa);
  }
  ::setenv("TICKWISE_ISA", "mmx", 1);
  EXPECT_REFUSED(select_isa(), "TICKWISE_ISA is 'mmx', but this processor runs only: scalar");
  ::unsetenv("TICKWISE_ISA");
  EXPECT_EQ(select_isa(), available_isas().back());
}

}  // namespace
}  // namespace tickwise
