#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backends/cpu/batch_rows.h"
#include "backends/cpu/kernels/kernels.h"
#include "compute/thread_pool.h"
#include "program/batch.h"
#include "program/program.h"

namespace tickwise::cpu {

// Shares an encoder's attention among the threads.
class EncoderAttention {
 public:
  static std::size_t scratch_bytes(const Program& program, int max_tokens, int threads);

  EncoderAttention(const Program& program, int max_tokens, const Kernels& kernels, ThreadPool& pool);

  void run(const BidirectionalAttention& op, const Batch& batch, std::span<const Rows> slots);

 private:
  // Some of one segment's queries.
  struct Queries {
    int segment_row;
    int tokens;  // Of the segment.
    int first;
    int end;
  };

  const Program& program_;
  const Kernels& kernels_;
  ThreadPool& pool_;
  std::size_t thread_bytes_;
  Buffer scratch_;
  std::vector<Queries> queries_;
};

}  // namespace tickwise::cpu
