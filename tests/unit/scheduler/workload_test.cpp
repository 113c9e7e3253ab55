#include <gtest/gtest.h>

#include "simulation.h"

// The benchmark's workloads on a simulated machine, against what that machine could do at best.
namespace tickwise::test {
namespace {

// A shorter latency target costs throughput, so each has bounds of its own.
struct Bounds {
  std::optional<double> latency_target;
  double worst_gap;
  double newcomer_rate;  // As a share of the same prompt's alone.
  double crowd_time;     // As a multiple of the best possible, like the next one.
  double agents_time;
};

class Workload : public testing::TestWithParam<Bounds> {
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

  Simulation sim{{.latency_target = GetParam().latency_target}};
};

TEST_P(Workload, StallKeepsGapsShortAndTheNewcomerFast) {
  sim.noise = 0.1;
  // One is a step ahead, and so streams while the others' prompts are read.
  sim.submit(fresh(0, 16), 160);
  sim.step();
  for (int name = 1; name < 4; ++name) sim.submit(fresh(name, 16), 160);
  while (sim.now < 2) sim.step();
  const RequestId newcomer = sim.submit(fresh(4, 2048), 8);
  sim.run();
  const RequestId alone = sim.submit(fresh(5, 2048), 8);
  sim.run();
  for (RequestId stream = 1; stream < newcomer; ++stream) EXPECT_LT(sim[stream].worst_gap(), GetParam().worst_gap);
  EXPECT_GT(sim[alone].first_token() / sim[newcomer].first_token(), GetParam().newcomer_rate);
}

TEST_P(Workload, CrowdLosesLittleToTheLatencyTarget) {
  for (int name = 0; name < 16; ++name) sim.submit(fresh(name, 128), 128);
  sim.run();
  EXPECT_LT(sim.now, GetParam().crowd_time * (16 * prompt_seconds(0, 128) + decode_seconds(16, 128, 127)));
}

TEST_P(Workload, AgentsComputeNothingTwice) {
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
  EXPECT_LT(sim.now, GetParam().agents_time *
                         (prompt_seconds(0, 1024) + 24 * prompt_seconds(1088, 64) + 3 * decode_seconds(8, 1152, 31)));
}

INSTANTIATE_TEST_SUITE_P(Targets, Workload,
                         testing::Values(Bounds{0.27, 0.25, 0.85, 1.03, 1.03},
                                         Bounds{std::nullopt, 0.115, 0.65, 1.03, 1.04}));

}  // namespace
}  // namespace tickwise::test
