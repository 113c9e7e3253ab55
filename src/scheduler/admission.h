#pragma once

#include "scheduler/state.h"

// Who may hold pages and state slots: admission, and preemption when they run out.
namespace tickwise::sched {

// Makes a waiting sequence resident if the pool has room for all its known tokens and for everyone to grow a little,
// and if a state slot is left for it.
// If not, the model admits nobody else in this step, or small requests could keep a large one out for ever.
bool try_admit(SchedulerState& state, Sequence& sequence);

// Makes a sequence resident without asking. It gets no pages yet.
void admit(SchedulerState& state, Sequence& sequence);

// Takes a resident sequence out of the pool. It waits to be admitted again.
void preempt(SchedulerState& state, Sequence& victim);

// Preempts one sequence for the sake of another: a paused one, or else the most junior. False when there is none.
bool preempt_for(SchedulerState& state, const Sequence& sequence);

// Reserves a state slot and pages for up to `count` more tokens, preempting where it must and may. Returns how many it
// got.
int reserve_tokens(SchedulerState& state, Sequence& sequence, int count);

}  // namespace tickwise::sched
