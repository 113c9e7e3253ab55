#pragma once

#include "scheduler/state.h"

// How long a step may take, and how much of a prompt fits into it.
namespace tickwise::sched {

struct StepBudget {
  double seconds = 0;         // To plan for.
  double latency_target = 0;  // 0 without streams.
};

// Once the streams and nothing else have been granted their tokens.
StepBudget step_budget(SchedulerState& state, bool has_streams);

// The most tokens, up to `most`, that can be added to a table and to the executor's batch in `seconds`.
// Each page that has to be saved to make room takes `save_seconds`. The tokens from index `first_row` on get logits.
int tokens_within(const Executor& executor, const PageTable& table, int most, double seconds, double save_seconds,
                  int first_row);

// The chunk of a prompt that has no grant yet, up to the position `stop`. With `must_progress` it is not 0 for lack of
// time.
int chunk_size(const Sequence& sequence, int stop, double seconds, bool must_progress);

}  // namespace tickwise::sched
