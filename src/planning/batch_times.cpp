#include "planning/batch_times.h"

#include <bit>

#include "planning/machine.h"

namespace tickwise::planning {
namespace {

// Above it, sizes are taken together up to the next power of two.
constexpr int kLargestExactSize = 16;
// The model counts as so many timings of each size, so that one slow step is not taken for the rule.
constexpr double kTrustInModel = 3;

}  // namespace

BatchTimes::BatchTimes(const ExecutorSpec& executor, std::span<const Timing> timings)
    : model_(executor.cost, executor.page_bytes, executor.warm_up) {
  model_.fit_to_means(timings);
  struct Sums {
    double measured = 0;
    double predicted = 0;
    int count = 0;
  };
  std::map<Size, Sums> by_size;
  for (const Timing& timing : timings) {
    Sums& sums = by_size[size_of(timing.shape)];
    sums.measured += timing.seconds;
    sums.predicted += model_.seconds(timing.shape);
    ++sums.count;
  }
  for (const auto& [size, sums] : by_size) {
    corrections_[size] = (sums.count * sums.measured / sums.predicted + kTrustInModel) / (sums.count + kTrustInModel);
  }
}

double BatchTimes::operator()(const StepShape& shape) const {
  const auto correction = corrections_.find(size_of(shape));
  return model_.seconds(shape) * (correction == corrections_.end() ? 1 : correction->second);
}

BatchTimes::Size BatchTimes::size_of(const StepShape& shape) {
  const int tokens = shape.tokens;
  return {has_prompt(shape), tokens <= kLargestExactSize ? tokens : std::bit_ceil(static_cast<unsigned>(tokens))};
}

}  // namespace tickwise::planning
