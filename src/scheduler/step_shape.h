#pragma once

#include <cstdint>

#include "program/batch.h"

namespace tickwise {

// What a batch's time depends on.
struct StepShape {
  int tokens = 0;
  int logit_rows = 0;
  std::int64_t positions_read = 0;  // Each segment reads its sequence's keys and values from memory once.
  std::int64_t attended = 0;        // Pairs of a token and a position that it attends to.

  void add_segment(int first_position, int count, int rows) {
    if (count == 0) return;
    positions_read += first_position;
    extend_segment(first_position, count, rows);
  }

  // Lengthens the segment that ends before `position`.
  void extend_segment(int position, int count, int rows) {
    tokens += count;
    logit_rows += rows;
    positions_read += count;
    attended += std::int64_t{count} * position + std::int64_t{count} * (count + 1) / 2;
  }
};

inline StepShape shape_of(const Batch& batch) {
  StepShape shape;
  for (const Segment& segment : batch) {
    shape.add_segment(segment.first_position, static_cast<int>(segment.tokens.size()), segment.logit_rows);
  }
  return shape;
}

// One measured run of a batch.
struct Timing {
  StepShape shape;
  double seconds = 0;
};

}  // namespace tickwise
