#pragma once

#include <vector>

#include "scheduler/state.h"

// Whose prompt goes first: priority, ageing, fair shares between callers, and short before long.
namespace tickwise::sched {

// 0 is the highest. A sequence rises while it waits for admission.
int aged_class(const Sequence& sequence, double now);

void order_prompts(SchedulerState& state, std::vector<Sequence*>& prompts);

CallerAccount& open_account(SchedulerState& state, const std::string& caller);
void close_account(SchedulerState& state, const std::string& caller);

}  // namespace tickwise::sched
