#include "program/slot_ranges.h"

#include <algorithm>

#include "base/error.h"

namespace tickwise {

void SlotRanges::check_slot(StateSlot slot) const {
  if (slot < 0 || slot >= std::ssize(ranges_))
    fail(Status::Unknown, "the back end was given state slot {}, and has {}", slot, ranges_.size());
}

void SlotRanges::check(std::span<const Segment> segments) const {
  for (std::size_t index = 0; index < segments.size(); ++index) {
    const Segment& segment = segments[index];
    const StateSlot slot = segment.state_slot;
    check_slot(slot);
    if (std::ranges::count(segments.first(index), slot, &Segment::state_slot) > 0)
      fail(Status::Unknown, "two segments hold state slot {}", slot);
    const Range range = segment.first_position == 0 ? Range{} : ranges_[slot];
    if (segment.first_position < range.settled || segment.first_position > range.end) {
      fail(Status::Unknown, "state slot {} resumes from position {} to {}, not at {}", slot, range.settled, range.end,
           segment.first_position);
    }
    const int most = std::min(max_tentative_, segment.end_position() - range.settled);
    if (segment.tentative < 0 || segment.tentative > most)
      fail(Status::Unknown, "state slot {} can have {} tentative tokens, not {}", slot, most, segment.tentative);
  }
}

void SlotRanges::advance(std::span<const Segment> segments) {
  for (const Segment& segment : segments)
    ranges_[segment.state_slot] = {segment.end_position() - segment.tentative, segment.end_position()};
}

}  // namespace tickwise
