#pragma once

#include <span>
#include <vector>

#include "program/backend_options.h"
#include "program/batch.h"

namespace tickwise {

// The positions at which each state slot can resume, wherever its memory is.
class SlotRanges {
 public:
  explicit SlotRanges(const BackendOptions& options)
      : max_tentative_(options.max_tentative), ranges_(options.state_slots) {}

  // Both throw Status::Unknown: unless the slot exists, and unless each segment has a slot of its own that can resume
  // where it starts.
  void check_slot(StateSlot slot) const;
  void check(std::span<const Segment> segments) const;
  // After the segments have run.
  void advance(std::span<const Segment> segments);
  // From now on the slot resumes there and nowhere else.
  void reset(StateSlot slot, int position) { ranges_[slot] = {position, position}; }

  // The position before the slot's tentative tokens, or 0 for a segment that starts it afresh.
  int settled(const Segment& segment) const {
    return segment.first_position == 0 ? 0 : ranges_[segment.state_slot].settled;
  }

 private:
  // A slot resumes at any position from `settled` to `end`.
  struct Range {
    int settled = 0;
    int end = 0;
  };

  int max_tentative_;
  std::vector<Range> ranges_;
};

}  // namespace tickwise
