#pragma once

#include "engine/time_source.h"
#include "runtime/runtime.h"
#include "scheduler/scheduler.h"

namespace tickwise {

// Times a few small batches of a new model, so that the scheduler's cost model starts near the truth.
class WarmUp {
 public:
  explicit WarmUp(const LoadedModel& model);

  // Runs one round, so that other models' steps can go in between. Returns whether the warm-up is over.
  bool advance(const TimeSource& now);

  const ModelSpec& spec() const { return spec_; }

 private:
  const LoadedModel& model_;
  ModelSpec spec_;
  std::size_t round_ = 0;
  double spent_ = 0;  // Seconds.
};

// Fills in the peaks of the model's info.
void measure_peaks(LoadedModel& model);

}  // namespace tickwise
