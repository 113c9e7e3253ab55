#pragma once

#include <span>

#include "scheduler/state.h"

// How many guesses each stream verifies.
namespace tickwise::sched {

// Adds to the grants of one model's streams the drafts that raise the step's expected tokens per second the most,
// within `budget` seconds for the whole step.
void plan_drafts(SchedulerState& state, Model& model, std::span<Sequence* const> streams, double budget);

// Learns from the tokens that a Work with logit rows gave, before they are appended.
void judge_guesses(Sequence& sequence, Tokens sampled);

}  // namespace tickwise::sched
