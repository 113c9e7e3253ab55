#pragma once

#include <vector>

#include "scheduler/state.h"

// Whose prompt goes first: priority, ageing, fair shares between callers, and short before long.
namespace tickwise::sched {

// The priority of a sequence that waits for admission, which rises with time. 0 is the highest.
int aged_class(const Sequence& sequence, double now);

void order_prompts(SchedulerState& state, std::vector<Sequence*>& prompts);

CallerAccount& open_account(SchedulerState& state, const std::string& caller);
void close_account(SchedulerState& state, const std::string& caller);

}  // namespace tickwise::sched
