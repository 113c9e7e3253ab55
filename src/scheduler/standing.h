#pragma once

#include "scheduler/state.h"

namespace tickwise::sched {

// Writes into every request's report what the finished plan means for it, and why. It decides nothing.
// `stream_seconds` is the predicted time of the streams' tokens alone.
void report_standings(SchedulerState& state, double stream_seconds);

}  // namespace tickwise::sched
