#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backends/cpu/batch_rows.h"
#include "backends/cpu/kv_pool.h"
#include "program/backend.h"

namespace tickwise::cpu {

// Shares attention among the threads.
class PagedAttention {
 public:
  static std::size_t scratch_bytes(const Program& program, int max_tokens, int threads);

  PagedAttention(const Program& program, const BackendOptions& options, const KvPool& kv, const Kernels& kernels,
                 ThreadPool& pool);

  // Plans the ops that follow. `rows` stays valid until the next call.
  void set_rows(std::span<const RowPlace> rows);

  void attend(const Attention& op, Rows query, Rows output);

 private:
  // Rows that find positions [begin, end) in the same pages: order_[first] and those after it.
  struct Reader {
    int first;
    int count;
    int begin;
    int end;
  };

  // Some heads of a reader's rows, all of one KV head, over positions [begin, end). Heads are counted through the rows.
  struct Task {
    const Reader* reader;
    int kv_head;
    int first_head;
    int heads;
    int begin;
    int end;
    SpanRecords records = {};
  };

  void find_readers();
  // The first position that the task's first row reads.
  int first_position(const Task& task, int state) const;
  KvPages first_pages(const Task& task, int state) const;
  void make_tasks(const Attention& op, std::span<const Reader> readers);
  void cut_long_tasks(int state);
  void run(const Attention& op, std::span<const Task> tasks, Rows query, Rows output,
           void (*kernel)(const AttentionTask&));
  void fold(const Attention& op, std::span<const Reader> readers, Rows query, Rows output);

  const Program& program_;
  const KvPool& kv_;
  const KvKernels& kv_kernels_;
  ThreadPool& pool_;
  Buffer scratch_;
  Buffer records_;
  Buffer softmax_states_;  // [rows][heads]
  std::span<const RowPlace> rows_;
  std::vector<int> order_;
  std::vector<Reader> shared_readers_;  // Of prefixes that several segments have. These fold first.
  std::vector<Reader> own_readers_;
  std::vector<Task> tasks_;
  std::vector<Task> whole_tasks_;   // Only while they are cut.
  std::vector<Task> record_tasks_;  // One for each task that was cut.
};

}  // namespace tickwise::cpu
