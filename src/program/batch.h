#pragma once

#include <span>
#include <vector>

#include "base/ids.h"
#include "tickwise/request.h"

namespace tickwise {

// The next tokens of one sequence. Positions before `first_position` are already in its pages.
struct Segment {
  std::span<const Token> tokens;  // Not empty.
  int first_position = 0;
  int logit_rows = 0;             // How many of the last tokens get logits.
  std::span<const PageId> pages;  // Position p lies in pages[p / kPageTokens]. Covers the new tokens too.
};

// One step's ragged batch. Segments may read the same pages, but no two write one.
using Batch = std::vector<Segment>;

}  // namespace tickwise
