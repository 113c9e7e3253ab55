#pragma once

#include <span>

#include "backends/reference/arithmetic.h"
#include "program/state_slots.h"

namespace tickwise::reference {

// One segment through a recurrent layer. Its rows in `slots` start at `first_row`.
void run_gated_delta(const GatedDelta& op, const Segment& segment, int first_row, std::span<Rows> slots,
                     const StateSlots& states);

}  // namespace tickwise::reference
