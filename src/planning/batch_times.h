#pragma once

#include <map>
#include <span>
#include <utility>

#include "scheduler/cost_model.h"
#include "scheduler/scheduler.h"

namespace tickwise::planning {

// The mean seconds of a batch: the scheduler's cost model, fitted to all of some timings, times what it is still off by
// for batches of that size. The kernels work in tiles, so that the time rises in stairs which the model cannot follow.
class BatchTimes {
 public:
  // With no timings, the executor's warm-up has to do.
  BatchTimes(const ExecutorSpec& executor, std::span<const Timing> timings);

  double operator()(const StepShape& shape) const;

 private:
  using Size = std::pair<bool, int>;
  static Size size_of(const StepShape& shape);

  CostModel model_;
  std::map<Size, double> corrections_;
};

}  // namespace tickwise::planning
