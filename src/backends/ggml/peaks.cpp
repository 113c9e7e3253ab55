#include "backends/ggml/peaks.h"

#include <algorithm>

#include "backends/ggml/ops/builder.h"
#include "base/clock.h"

namespace tickwise::ggml {
namespace {

// The weights that a trial reads, and the tokens of a wide one.
struct TrialSize {
  double narrow_bytes;
  double wide_bytes;
  int wide_tokens;
};

// More than a card's cache holds. A software device is a thousand times slower.
constexpr TrialSize kOnHardware = {512e6, 32e6, 512};
constexpr TrialSize kInSoftware = {1e6, 1e5, 32};
constexpr int kTrials = 3;  // The first also compiles the kernels.

Peaks time_trial(DevicePart& owner, Stream& stream, Scratch& scratch, double most_bytes, int tokens) {
  const BatchLayout nothing(owner.rules, {}, SlotRanges({}));
  Graph graph;
  Builder builder(owner, nothing, graph);
  double bytes = 0;
  double operations = 0;
  for (ggml_tensor* piece : owner.weights.dense_pieces()) {
    if (bytes >= most_bytes) break;
    const int columns = static_cast<int>(piece->ne[0]);
    ggml_tensor* input =
        graph.input<float>({"ones", {columns}}, columns, tokens,
                           [](const BatchLayout&, int, std::span<float> values) { std::ranges::fill(values, 1.0F); });
    ggml_tensor* product = builder.multiplied({piece}, input);
    // A reader lets the next product have this one's memory.
    graph.add_step(ggml_cont(graph.context, ggml_view_1d(graph.context, product, 1, 0)));
    bytes += static_cast<double>(ggml_nbytes(piece));
    operations += 2.0 * tokens * static_cast<double>(ggml_nelements(piece));
  }
  graph.finish(owner.device);
  scratch.place(graph.nodes());
  std::vector<std::byte> staging;
  double seconds = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Clock::time_point start = Clock::now();
    graph.run(stream, nothing, {}, nullptr, staging);
    seconds = trial == 0 ? seconds_since(start) : std::min(seconds, seconds_since(start));
  }
  return {bytes / seconds, operations / seconds};
}

}  // namespace

Peaks time_products(DevicePart& owner, Stream& stream, Scratch& scratch) {
  if (owner.weights.dense_pieces().empty()) return {};
  const TrialSize size = owner.device.info.type == GpuType::Software ? kInSoftware : kOnHardware;
  // Every matrix is planned for the logit rows at least.
  const int tokens = std::min({size.wide_tokens, owner.rules.max_tokens, owner.rules.max_logit_rows});
  return {time_trial(owner, stream, scratch, size.narrow_bytes, 1).bytes_per_second,
          time_trial(owner, stream, scratch, size.wide_bytes, tokens).operations_per_second};
}

}  // namespace tickwise::ggml
