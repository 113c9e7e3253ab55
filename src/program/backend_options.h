#pragma once

#include "program/program.h"
#include "tickwise/options.h"

namespace tickwise {

struct BackendOptions {
  int pages = 0;
  int max_tokens = 0;      // In one batch.
  int max_logit_rows = 0;  // In one batch.
  KvType kv_type = KvType::F16;
  // A state slot holds what one sequence keeps outside its pages: its recurrent state, and for each window layer a
  // ring of pages in which new positions replace those that left the window. It is resident only once it is used.
  int state_slots = 0;
  int max_tentative = 0;  // In one segment.
  // A window layer gets a ring if that is at most half as long. Otherwise, and with 0, it stays in the pages.
  int max_context = 0;
};

// The pages in this layer's ring, or 0 if it lives in the shared pages.
int ring_pages(const KvState& state, const BackendOptions& options);
// Whether each segment must name a state slot. It does not depend on `options.state_slots`.
bool needs_state_slots(const Program& program, const BackendOptions& options);

}  // namespace tickwise
