#pragma once

#include <span>
#include <vector>

#include "scheduler/state.h"

// For models with state slots: where a sequence's state is kept, so that others can start from there.
namespace tickwise::sched {

// Keeping a state costs a step, a copy and a slot. Unless a request names the place, it must save this many tokens.
inline constexpr int kLeastKeptTokens = 16;

// Leaves the boundaries at which state is to be kept.
void choose_boundaries(Submission& submission);

// The next position at which the sequence's state is to be kept, so that its chunk must end there. known() or more if
// there is none. `prompts` are all that wait for a turn.
int next_stop(const Sequence& sequence, std::span<Sequence* const> prompts);

// A sequence that is further along the same tokens, and will keep its state where the two part. May be null.
Sequence* state_leader(const Sequence& sequence);

// Lets others find the sequence's state and the pages that go with it.
void keep_state(Sequence& sequence);

}  // namespace tickwise::sched
