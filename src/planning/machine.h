#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "scheduler/scheduler.h"

namespace tickwise::planning {

// What a server's work takes, in seconds.
struct Costs {
  std::function<double(const StepShape&)> batch;        // With its sampling.
  std::function<double(const StepShape&)> draft_batch;  // Set where there is a draft model.
  std::array<double, 3> page_op{};                      // By PageOp::Kind, like the next one.
  std::array<double, 3> state_op{};
  // Planning, committing, recording and handing tokens on: once for a step, and once for each sequence in it.
  double bookkeeping = 0;
  // Off the engine's thread, so they delay only their own request.
  double http = 0;
  double tokenize = 0;  // For each token of a prompt.
};

// A server with one model, as a simulation needs to know it.
struct Machine {
  SchedulerOptions scheduling;
  ModelSpec model;
  int max_queue = 1024;
  std::uint64_t snapshot_bytes = 0;
  Costs costs;
};

// Gives the batches of one scheduler, in their order, the shapes that it sees in them.
class ShapeReader {
 public:
  StepShape read(const ModelStep& step);

 private:
  int touched_pages_ = 0;
};

// Where a batch has none, each of its tokens gets a row of logits.
inline bool has_prompt(const StepShape& shape) {
  return shape.tokens > shape.logit_rows;
}

}  // namespace tickwise::planning
