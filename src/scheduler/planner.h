#pragma once

#include "scheduler/state.h"

namespace tickwise::sched {

// Applies the policies in turn: deadlines, streams, the time budget, saves, prompts, drafts.
Plan plan_step(SchedulerState& state, double now);

}  // namespace tickwise::sched
