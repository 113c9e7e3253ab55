#pragma once

#include <span>

#include "engine/time_source.h"
#include "program/backend.h"
#include "scheduler/plan.h"
#include "store/snapshot_store.h"

namespace tickwise {

// Moves pages' bytes within a back end, and between it and the store. `store` may be null if all ops are copies.
// Writes one result for each op.
void run_page_ops(std::span<const PageOp> ops, Backend& backend, SnapshotStore* store, const TimeSource& now,
                  std::span<PageOpResult> results);

}  // namespace tickwise
