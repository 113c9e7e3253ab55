#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backends/cpu/batch_rows.h"
#include "backends/cpu/kv_pool.h"
#include "program/backend.h"

namespace tickwise::cpu {

// Shares head norms, RoPE and cache writes among the threads.
class CacheWriter {
 public:
  static std::size_t scratch_bytes(const Program& program, int max_tokens);

  CacheWriter(const Program& program, const BackendOptions& options, const KvPool& kv, const Kernels& kernels,
              ThreadPool& pool);

  // Plans the ops that follow. `rows` stays valid until the next call.
  void set_rows(std::span<const RowPlace> rows);

  void run(const RopeAndCache& op, std::span<const Rows> slots);

 private:
  // Consecutive rows of one segment, in one page.
  struct Run {
    int first_row;
    int count;
  };

  void fill_angles(int rope);
  void rotate(int rope, int row, float* head) const;
  void write(const RopeAndCache& op, std::span<const Rows> slots, int kv_head, Run run) const;

  const Program& program_;
  const KvPool& kv_;
  const Kernels& kernels_;
  const KvKernels& kv_kernels_;
  ThreadPool& pool_;
  std::vector<Buffer> angles_;  // For each rope: [rows][cosines, sines].
  std::vector<bool> angles_filled_;
  std::span<const RowPlace> rows_;
  std::vector<Run> runs_;
};

}  // namespace tickwise::cpu
