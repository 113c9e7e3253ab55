#include "runtime/layer_planner.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

namespace tickwise {
namespace {

// A model and its GPUs as plain sizes.
struct Puzzle {
  Layers layers;
  std::vector<int> layer_bytes;
  std::vector<int> expert_bytes;
  int output_bytes = 0;
  std::vector<int> room;  // By device.
  int most_layers = 0;

  int gpus() const { return static_cast<int>(room.size()) - 1; }

  bool fits(const Assignment& plan, int gpu) const {
    int bytes = plan.output == gpu ? output_bytes : 0;
    for (std::size_t i = 0; i < layer_bytes.size(); ++i) bytes += plan.layers[i] == gpu ? layer_bytes[i] : 0;
    for (std::size_t i = 0; i < expert_bytes.size(); ++i) bytes += plan.experts[i] == gpu ? expert_bytes[i] : 0;
    return bytes <= room[gpu];
  }

  Assignment solve() const {
    return plan_layers(layers, gpus(), most_layers, [&](const Assignment& plan, int gpu) { return fits(plan, gpu); });
  }

  // The layers that a walk from cut to cut gets onto the GPUs, with no experts.
  int most_that_fit() const {
    int gpu = 1;
    int left = room[gpu];
    int placed = 0;
    for (const int cut : layers.cuts) {
      if (cut > most_layers) break;
      int bytes = 0;
      for (int layer = placed; layer < cut; ++layer) bytes += layer_bytes[layer];
      while (bytes > left && gpu < gpus()) left = room[++gpu];
      if (bytes > left) break;
      left -= bytes;
      placed = cut;
    }
    return placed;
  }
};

Puzzle random_puzzle(std::mt19937& random) {
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  Puzzle puzzle{.layers = {.count = 1 + below(12), .cuts = {0}, .has_logits = below(4) > 0}};
  const bool is_mixture = below(2) == 0;
  for (int layer = 0; layer < puzzle.layers.count; ++layer) {
    puzzle.layer_bytes.push_back(1 + below(20));
    if (layer + 1 == puzzle.layers.count || below(5) > 0) puzzle.layers.cuts.push_back(layer + 1);
    if (!is_mixture || below(5) == 0) continue;
    puzzle.layers.with_experts.push_back(layer);
    puzzle.expert_bytes.push_back(1 + below(60));
  }
  puzzle.output_bytes = puzzle.layers.has_logits ? 1 + below(40) : 0;
  puzzle.room.resize(2 + below(3));
  for (int& room : puzzle.room) room = below(1 + below(300));
  puzzle.most_layers = below(3) == 0 ? below(15) : puzzle.layers.count;
  return puzzle;
}

TEST(LayerPlanner, RandomPlansFitKeepGroupsWholeAndLeaveNoLayerOut) {
  std::mt19937 random(1);
  int with_experts_at_home = 0;
  int on_several = 0;
  for (int round = 0; round < 3000; ++round) {
    SCOPED_TRACE(round);
    const Puzzle puzzle = random_puzzle(random);
    const Layers& layers = puzzle.layers;
    const Assignment plan = puzzle.solve();
    const int placed = count_on_gpus(plan.layers);
    for (int gpu = 1; gpu <= puzzle.gpus(); ++gpu) ASSERT_TRUE(puzzle.fits(plan, gpu));
    ASSERT_EQ(placed, puzzle.most_that_fit());
    ASSERT_TRUE(std::is_sorted(plan.layers.begin(), plan.layers.begin() + placed));
    ASSERT_EQ(std::count(plan.layers.begin(), plan.layers.begin() + placed, kHost), 0);
    for (int layer = 1; layer < layers.count; ++layer) {
      ASSERT_TRUE(plan.layers[layer] == plan.layers[layer - 1] || std::ranges::binary_search(layers.cuts, layer));
    }
    ASSERT_TRUE(layers.has_logits || plan.output == plan.layers.back());
    ASSERT_TRUE(placed == layers.count || plan.output == kHost);

    // The output yields to no expert, and the next experts would not fit on the last GPU.
    Assignment more = plan;
    std::ranges::fill(more.experts, kHost);
    for (more.output = 1; placed == layers.count && plan.output == kHost && more.output <= puzzle.gpus();
         ++more.output) {
      ASSERT_FALSE(puzzle.fits(more, more.output));
    }
    const int experts = count_on_gpus(plan.experts);
    ASSERT_TRUE(experts == 0 || layers.with_experts[experts - 1] < placed);
    if (experts < std::ssize(plan.experts) && layers.with_experts[experts] < placed) {
      more = plan;
      more.experts[experts] = puzzle.gpus();
      ASSERT_FALSE(puzzle.fits(more, puzzle.gpus()));
      ++with_experts_at_home;
    }
    on_several += placed > 0 && plan.layers[placed - 1] != plan.layers[0];
  }
  EXPECT_GT(with_experts_at_home, 300);
  EXPECT_GT(on_several, 300);
}

TEST(LayerPlanner, ExpertsStayBesideTheirLayersOnlyIfEverythingFits) {
  Puzzle puzzle{{4, {0, 1, 2, 3, 4}, {0, 1, 2, 3}, true}, {1, 1, 1, 1}, {10, 10, 10, 10}, 2, {0, 24, 24}, 4};
  EXPECT_EQ(puzzle.solve(), (Assignment{{1, 1, 2, 2}, {1, 1, 2, 2}, 2}));
  puzzle.room = {0, 24};
  EXPECT_EQ(puzzle.solve(), (Assignment{{1, 1, 1, 1}, {1, kHost, kHost, kHost}, 1}));
}

}  // namespace
}  // namespace tickwise
