#pragma once

#include "scheduler/state.h"

// Bringing pages and states back from the snapshot store.
namespace tickwise::sched {

enum class Restoring { Nothing, Planned, Postponed };

// Plans to restore what the sequence needs next, as far as that is cheaper than computing it and fits in `seconds`.
// With Nothing it is to compute. With `must_progress` it is never Postponed.
Restoring plan_restores(SchedulerState& state, Sequence& sequence, double seconds, bool must_progress);

// Whether the tokens from `position` to `end`, which lie in one page, are worth the step that a restore takes.
bool worth_having(const Sequence& sequence, int position, int end);

}  // namespace tickwise::sched
