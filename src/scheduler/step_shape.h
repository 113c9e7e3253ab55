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
  int fresh_pages = 0;              // Written for the first time, so that the system has to find memory for them.
  int segments = 0;                 // Each reads and writes its recurrent state.

  // Adds a segment, or with a `sign` of -1 takes it away.
  void add_segment(int first_position, int count, int rows, int sign = 1) {
    if (count == 0) return;
    segments += sign;
    tokens += sign * count;
    logit_rows += sign * rows;
    positions_read += sign * (first_position + count);
    attended += sign * (std::int64_t{count} * first_position + std::int64_t{count} * (count + 1) / 2);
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
