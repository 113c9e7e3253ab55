#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "backends/ggml/head_format.h"
#include "backends/ggml/tensor_store.h"
#include "program/backend_options.h"
#include "program/batch.h"

namespace tickwise::ggml {

// One KvState: a row for each position of each page, or of each slot's ring. Padding is written to one more row.
struct KvPool {
  ggml_tensor* keys = nullptr;
  ggml_tensor* values = nullptr;
  HeadFormat format;
  int ring_positions = 0;  // 0 where the state lives in the shared pages.

  int row_of(const Segment& segment, int position) const {
    if (ring_positions > 0) return segment.state_slot * ring_positions + position % ring_positions;
    return segment.pages[position / kPageTokens] * kPageTokens + position % kPageTokens;
  }
  int spare_row() const { return static_cast<int>(keys->ne[1]) - 1; }
};

// One recurrent layer. As in StateSlots, the matrices stand before the tentative tokens, whose inputs are kept.
struct RecurrentPool {
  int head_size = 0;  // ggml's kernel wants square matrices of a power of two, so keys and values are filled up to it.
  ggml_tensor* matrices = nullptr;  // A row for each slot, and then a row of zeros.
  // A ring of rows for each slot, a row of zeros and a spare one. A row is a token's channels, then each head's
  // strength after the sigmoid, then the logarithm of each head's retention.
  ggml_tensor* inputs = nullptr;
};

// Consecutive rows of a pool's tensor.
struct RowRun {
  ggml_tensor* tensor = nullptr;
  int first = 0;
  int count = 0;

  std::size_t bytes() const { return count * tensor->nb[1]; }
};

// The pages and state slots of a part.
class Pools {
 public:
  // `device` and `program` outlive this.
  Pools(const Device& device, const Program& program, const BackendOptions& options);

  void allocate(Stream& stream);

  const KvPool& kv(int state) const { return kv_[state]; }
  const RecurrentPool& recurrent(const GatedDelta& op) const { return recurrent_.at(&op); }
  // How many tokens before its own the longest convolution reads.
  int history() const { return history_; }
  int input_row(StateSlot slot, int position) const { return slot * kept_inputs_ + position % kept_inputs_; }
  int zero_input_row() const { return slots_ * kept_inputs_; }
  int spare_input_row() const { return zero_input_row() + 1; }
  int zero_matrices_row() const { return slots_; }

  // The bytes of a page, and of a state, in an order that depends on neither the page, the slot nor the options.
  std::vector<RowRun> page_runs(PageId page) const;
  std::vector<RowRun> state_runs(StateSlot slot, int position) const;

  std::size_t page_bytes() const;
  std::size_t slot_bytes() const;
  // The most that the tensors take beside pages and slots.
  std::size_t extra_bytes() const;
  // One page's size for each of the program's states.
  std::vector<std::size_t> state_page_bytes() const;
  // With which each tensor fits the largest buffer.
  int most_pages() const;
  int most_slots() const;

 private:
  void add_kv(int state, const BackendOptions& options);
  void add_recurrent(const GatedDelta& op);
  // For each tensor that slots share, the rows of the first.
  std::vector<RowRun> slot_runs() const;
  int most_that_fit(std::span<const RowRun> shares) const;

  const Device& device_;
  const Program& program_;
  TensorStore store_;
  int slots_;
  int history_ = 0;
  int kept_inputs_ = 0;
  std::vector<KvPool> kv_;
  std::map<const GatedDelta*, RecurrentPool> recurrent_;  // In the order of the ops.
};

std::size_t bytes_of(std::span<const RowRun> runs);

// For use inside Stream::guard. `bytes` has the size of the runs. The two sides of a copy have the same shapes.
void read_runs(std::span<const RowRun> runs, std::span<std::byte> bytes);
void write_runs(std::span<const RowRun> runs, std::span<const std::byte> bytes);
void copy_runs(std::span<const RowRun> from, std::span<const RowRun> to);

}  // namespace tickwise::ggml
