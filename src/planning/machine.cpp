#include "planning/machine.h"

#include <algorithm>

namespace tickwise::planning {

StepShape ShapeReader::read(const ModelStep& step) {
  StepShape shape;
  const int touched_before = touched_pages_;
  for (const Work& work : step.work) {
    shape.add_segment(work.first_position, static_cast<int>(work.tokens.size()), work.logit_rows);
    // A pool hands out its new pages in the order of their ids.
    for (std::size_t page = work.first_position / kPageTokens; page < work.pages.size(); ++page) {
      touched_pages_ = std::max(touched_pages_, work.pages[page] + 1);
    }
  }
  shape.fresh_pages = touched_pages_ - touched_before;
  return shape;
}

}  // namespace tickwise::planning
