#pragma once

#include "engine/time_source.h"
#include "program/backend.h"
#include "scheduler/plan.h"
#include "store/snapshot_store.h"

namespace tickwise {

// Moves the bytes of a step's pages and states within a back end, and between it and the store. `store` may be null if
// all ops are copies. Gives `result` an entry for each op, even if it throws.
void run_cache_ops(const ModelStep& step, Backend& backend, SnapshotStore* store, const TimeSource& now,
                   ModelStepResult& result);

}  // namespace tickwise
