#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backends/cpu/kv_pool.h"
#include "backends/cpu/products.h"
#include "program/backend.h"

namespace tickwise::cpu {

// Where a row of the batch stands in its sequence.
struct RowPlace {
  int position = 0;
  const PageId* pages = nullptr;  // The same pointer for all rows of a segment.
  int segment = 0;
};

// Shares RoPE, cache writes and attention among the threads.
class PagedAttention {
 public:
  static std::size_t scratch_bytes(const Program& program, int max_tokens, int threads);

  PagedAttention(const Program& program, const BackendOptions& options, const KvPool& kv, const Kernels& kernels,
                 ThreadPool& pool);

  // Plans the ops that follow. `rows` stays valid until the next call.
  void set_rows(std::span<const RowPlace> rows);

  void rotate_and_cache(const RopeAndCache& op, Rows query, Rows key, Rows value);
  void attend(const Attention& op, Rows query, Rows output);

 private:
  // Consecutive rows of one segment.
  struct Run {
    int first_row;
    int count;
  };

  // Rows that find positions [begin, end) in the same pages: order_[first] and those after it.
  struct Reader {
    int first;
    int count;
    int begin;
    int end;
  };

  // Some heads of a reader's rows, all of one KV head. Heads are counted through the rows.
  struct Task {
    const Reader* reader;
    int kv_head;
    int first_head;
    int heads;
  };

  void find_page_runs();
  void find_readers();
  void fill_angles(int rope);
  void fold(const Attention& op, std::span<const Reader> readers, Rows query, Rows output);

  const Program& program_;
  const KvPool& kv_;
  const Kernels& kernels_;
  const KvKernels& kv_kernels_;
  ThreadPool& pool_;
  Buffer scratch_;
  Buffer softmax_states_;       // [rows][heads]
  std::vector<Buffer> angles_;  // For each rope: [rows][cosines, sines].
  std::vector<bool> angles_filled_;
  std::span<const RowPlace> rows_;
  std::vector<Run> page_runs_;
  std::vector<int> order_;
  std::vector<Reader> shared_readers_;  // Of prefixes that several segments have. These fold first.
  std::vector<Reader> own_readers_;
  std::vector<Task> tasks_;
};

}  // namespace tickwise::cpu
