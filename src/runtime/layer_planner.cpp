#include "runtime/layer_planner.h"

#include <algorithm>
#include <utility>

namespace tickwise {
namespace {

class LayerPlanner {
 public:
  LayerPlanner(const Layers& layers, int gpus, int most_layers, const Fits& fits)
      : layers_(layers),
        gpus_(gpus),
        last_cut_(static_cast<int>(std::ranges::upper_bound(layers.cuts, most_layers) - layers.cuts.begin()) - 1),
        fits_(fits) {}

  Assignment plan() const {
    // Layers that keep their experts hand rows on once a GPU, and not twice a layer.
    Assignment whole = fill_with_layers(true);
    const int wanted = layers_.cuts[last_cut_];
    const bool all_fit = count_on_gpus(whole.layers) == wanted && (wanted < layers_.count || whole.output != kHost);
    if (all_fit || layers_.with_experts.empty()) return whole;
    return fill_with_experts(fill_with_layers(false));
  }

 private:
  // Gives each GPU in turn the longest run of the next pieces that fits. `move` moves one piece to a GPU.
  template <class Move>
  Assignment fill(Assignment assignment, int pieces, const Move& move) const {
    int next = 0;
    for (int gpu = 1; gpu <= gpus_; ++gpu) {
      // All of them first, which is the common case, and then by halves.
      for (int most = pieces, end = most; next < most; end = (next + most + 1) / 2) {
        Assignment candidate = assignment;
        for (int piece = next; piece < end; ++piece) move(candidate, piece, gpu);
        if (fits_(candidate, gpu)) {
          assignment = std::move(candidate);
          next = end;
        } else {
          most = end - 1;
        }
      }
    }
    return assignment;
  }

  Assignment fill_with_layers(bool with_experts) const {
    const Assignment assignment = fill(all_on_host(layers_), last_cut_, [&](Assignment& moved, int cut, int gpu) {
      const int first = layers_.cuts[cut];
      const int end = layers_.cuts[cut + 1];
      std::fill(moved.layers.begin() + first, moved.layers.begin() + end, gpu);
      for (int index = experts_before(first); with_experts && index < experts_before(end); ++index) {
        moved.experts[index] = gpu;
      }
      if (!layers_.has_logits) moved.output = moved.layers.back();
    });
    return layers_.has_logits && assignment.layers.back() != kHost ? with_logits(assignment) : assignment;
  }

  // Beside the last layer, or else on any GPU.
  Assignment with_logits(Assignment assignment) const {
    for (int step = 0; step < gpus_; ++step) {
      assignment.output = 1 + (assignment.layers.back() - 1 + step) % gpus_;
      if (fits_(assignment, assignment.output)) return assignment;
    }
    assignment.output = kHost;
    return assignment;
  }

  Assignment fill_with_experts(const Assignment& assignment) const {
    return fill(assignment, experts_before(count_on_gpus(assignment.layers)),
                [](Assignment& moved, int index, int gpu) { moved.experts[index] = gpu; });
  }

  int experts_before(int layer) const {
    return static_cast<int>(std::ranges::lower_bound(layers_.with_experts, layer) - layers_.with_experts.begin());
  }

  const Layers& layers_;
  int gpus_;
  int last_cut_;  // An index into Layers::cuts.
  const Fits& fits_;
};

}  // namespace

Assignment plan_layers(const Layers& layers, int gpus, int most_layers, const Fits& fits) {
  return LayerPlanner(layers, gpus, most_layers, fits).plan();
}

int count_on_gpus(const std::vector<int>& devices) {
  return static_cast<int>(std::ssize(devices) - std::ranges::count(devices, kHost));
}

}  // namespace tickwise
