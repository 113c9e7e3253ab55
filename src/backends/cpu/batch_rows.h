#pragma once

#include <cstddef>

#include "base/ids.h"
#include "base/memory.h"
#include "program/batch.h"

namespace tickwise::cpu {

// F32 activations, one row for each token.
struct Rows {
  float* data = nullptr;
  std::size_t stride = 0;  // Floats.

  float* operator[](int token) const { return data + token * stride; }
};

// Rows start on a cache line. An odd number of lines keeps a column's values in different cache sets.
inline std::size_t stride_for(int width) {
  constexpr int kLineFloats = 16;
  return static_cast<std::size_t>(divide_up(width, kLineFloats) | 1) * kLineFloats;
}

// Where a row of the batch stands in its sequence.
struct RowPlace {
  int position = 0;
  const PageId* pages = nullptr;  // The same pointer for all rows of a segment.
  int segment = 0;
  StateSlot state_slot = kNoStateSlot;
};

}  // namespace tickwise::cpu
