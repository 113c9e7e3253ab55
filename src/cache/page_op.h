#pragma once

#include "base/ids.h"
#include "cache/page_label.h"

namespace tickwise {

// Work on a page's bytes, which the cache asks for and never does itself. The order of a list of these matters:
// one may overwrite the page that an earlier one read. In a list of state ops, `page` and `source` are state slots.
struct PageOp {
  enum class Kind {
    Copy,     // From `source` to `page`.
    Save,     // From `page` to the snapshot store, under `label`.
    Restore,  // From the snapshot store's entry `label` to `page`.
  };
  Kind kind = Kind::Copy;
  PageId page = 0;
  PageId source = 0;
  PageLabel label;
  int position = 0;  // Of a state op: the state is that after so many tokens.
};

enum class PageOpStatus {
  Done,
  Busy,    // The store cannot take a save now, but soon will.
  Failed,  // The store refused a save, or has no sound entry to restore. A copy never fails.
};

// Pages by state. They add up to the pool.
struct PageCounts {
  int free = 0;
  int in_use = 0;
  int cached = 0;
};

}  // namespace tickwise
