#pragma once

#include "scheduler/state.h"

namespace tickwise::sched {

// Takes in what one model did: pages, tokens, forks, finished sequences and timings.
void commit_step(SchedulerState& state, const ModelStep& step, const ModelStepResult& result);

}  // namespace tickwise::sched
