#pragma once

#include <span>
#include <vector>

#include "base/ids.h"
#include "tickwise/token.h"

namespace tickwise {

// Which of a back end's state slots a sequence holds. See BackendOptions.
using StateSlot = int;
inline constexpr StateSlot kNoStateSlot = -1;

// The next tokens of one sequence. Positions before `first_position` are already in its pages and its state slot.
// An encoder's segment is a whole input: it starts at position 0, and needs neither.
struct Segment {
  std::span<const Token> tokens;  // Not empty.
  int first_position = 0;
  int logit_rows = 0;             // How many of the last tokens get a row of logits, or of Output.
  std::span<const PageId> pages;  // Position p lies in pages[p / kPageTokens]. Covers the new tokens too.

  // Position 0 starts the slot afresh. Otherwise `first_position` is one at which the slot can resume.
  StateSlot state_slot = kNoStateSlot;
  // How many of the sequence's last positions may be taken back, as a draft's are: the slot can then resume anywhere
  // from so many before the segment's end to its end. It may reach back into positions that were tentative already.
  int tentative = 0;

  // For encoders only.
  bool leading_rows = false;  // `logit_rows` counts the first tokens, not the last.
  int second_text = 0;        // Unless 0, the tokens from this index on have type 1.

  int end_position() const { return first_position + static_cast<int>(tokens.size()); }
  bool in_second_text(int index) const { return second_text > 0 && index >= second_text; }
  // The index of the first token that gets a row.
  int first_logit_row() const { return leading_rows ? 0 : static_cast<int>(tokens.size()) - logit_rows; }
};

// One step's ragged batch. Segments may read the same pages, but no two write one or hold one state slot.
using Batch = std::vector<Segment>;

}  // namespace tickwise
