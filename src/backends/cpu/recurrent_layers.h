#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "backends/cpu/batch_rows.h"
#include "backends/cpu/kernels/kernels.h"
#include "compute/thread_pool.h"
#include "program/state_slots.h"

namespace tickwise::cpu {

// Shares GatedDelta among the threads, in two phases. In the first, a task takes some columns of one head of one
// sequence through all of its tokens, convolution included. The second gates the outputs and keeps the last inputs.
class RecurrentLayers {
 public:
  static std::size_t scratch_bytes(const Program& program, int threads);

  RecurrentLayers(const Program& program, const StateSlots& states, const Kernels& kernels, ThreadPool& pool);

  // A segment without tokens only replays.
  void run(const GatedDelta& op, std::span<const Segment> segments, std::span<const Rows> slots);

 private:
  struct Scratch;

  // One segment's part in the op that is running.
  struct Sequence {
    const Segment* segment;
    int first_row;
  };

  // Of one token, in the batch's slots or in the sequence's state slot.
  struct Inputs {
    const float* channels;
    const float* strengths;
    const float* decays;
  };

  // Columns of one value head.
  struct Part {
    int head;
    int first_column;
    int columns;
  };

  Inputs inputs_at(const GatedDelta& op, const Sequence& sequence, int position) const;
  void recur(const GatedDelta& op, const Sequence& sequence, Part part, Scratch& scratch) const;
  void prepare(const GatedDelta& op, const Sequence& sequence, Part part, int first, int count, Scratch& scratch) const;
  void finish_row(const GatedDelta& op, const Sequence& sequence, int row) const;

  const StateSlots& states_;
  const Kernels& kernels_;
  ThreadPool& pool_;
  std::map<const GatedDelta*, std::vector<float>> convolutions_;  // [taps][channels]
  std::vector<float> zeros_;                                      // The inputs before position 0.
  Buffer scratch_;
  std::span<const Rows> slots_;
  std::vector<Sequence> sequences_;
  std::vector<int> sequence_of_row_;
};

}  // namespace tickwise::cpu
