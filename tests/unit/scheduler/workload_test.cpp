#include <gtest/gtest.h>

#include "simulation.h"

// The benchmark's workloads on a simulated machine with default options, against what that machine could do at best.
namespace tickwise::test {
namespace {

class Workload : public testing::Test {
 protected:
  Workload() { sim.add_default_model(1000); }

  static double prompt_seconds(int first_position, int count) {
    StepShape shape;
    shape.add_segment(first_position, count, 1);
    return Machine().seconds(shape);
  }

  static double decode_seconds(int streams, int depth, int steps) {
    StepShape shape;
    for (int stream = 0; stream < streams; ++stream) shape.add_segment(depth + steps / 2, 1, 1);
    return steps * Machine().seconds(shape);
  }

  Simulation sim;
};

TEST_F(Workload, StallKeepsGapsShortAndTheNewcomerFast) {
  sim.noise = 0.1;
  for (int name = 0; name < 4; ++name) sim.submit(fresh(name, 16), 160);
  while (sim.now < 2) sim.step();
  const RequestId newcomer = sim.submit(fresh(4, 2048), 8);
  sim.run();
  const RequestId alone = sim.submit(fresh(5, 2048), 8);
  sim.run();
  for (RequestId stream = 1; stream < newcomer; ++stream) EXPECT_LT(sim[stream].worst_gap(), 0.25);
  EXPECT_GT(sim[alone].first_token() / sim[newcomer].first_token(), 0.85);
}

TEST_F(Workload, CrowdLosesLittleToTheLatencyTarget) {
  for (int name = 0; name < 16; ++name) sim.submit(fresh(name, 128), 128);
  sim.run();
  EXPECT_LT(sim.now, 1.03 * (16 * prompt_seconds(0, 128) + decode_seconds(16, 128, 127)));
}

TEST_F(Workload, AgentsComputeNothingTwice) {
  struct Agent {
    std::vector<Token> history = fresh(0, 1024);
    int turns = 0;
    RequestId request = 0;
  };
  std::array<Agent, 8> agents;
  int name = 0;
  do {
    sim.step();
    for (Agent& agent : agents) {
      if (agent.turns == 3 || (agent.request != 0 && !sim[agent.request].report)) continue;
      agent.history = agent.history + fresh(++name, 64);
      agent.request = sim.submit(agent.history, 32);
      ++agent.turns;
    }
  } while (!sim.active.empty());
  EXPECT_EQ(sim.totals.computed_tokens, 1024 + 24 * (64 + 31));
  EXPECT_LT(sim.now,
            1.03 * (prompt_seconds(0, 1024) + 24 * prompt_seconds(1088, 64) + 3 * decode_seconds(8, 1152, 31)));
}

}  // namespace
}  // namespace tickwise::test
