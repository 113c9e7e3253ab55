#include "compute/thread_pool.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <latch>
#include <random>

#include "base/error.h"
#include "compute/isa.h"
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
