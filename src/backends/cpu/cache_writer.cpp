#include "backends/cpu/cache_writer.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/norm_task.h"

namespace tickwise::cpu {
namespace {

std::size_t angle_bytes(const Rope& rope, int max_tokens) {
  return 2 * rope.frequencies.size() * max_tokens * sizeof(float);
}

// A head's rows lie far apart, so the processor does not foresee them.
void prefetch(const float* values, int count) {
  for (int i = 0; i < count; i += 16) __builtin_prefetch(values + i);
}

}  // namespace

std::size_t CacheWriter::scratch_bytes(const Program& program, int max_tokens) {
  std::size_t bytes = 0;
  for (const Rope& rope : program.ropes) bytes += angle_bytes(rope, max_tokens);
  return bytes;
}

CacheWriter::CacheWriter(const Program& program, const BackendOptions& options, const KvPool& kv,
                         const Kernels& kernels, ThreadPool& pool)
    : program_(program),
      kv_(kv),
      kernels_(kernels),
      kv_kernels_(options.kv_type == KvType::F16 ? kernels.kv_f16 : kernels.kv_q8),
      pool_(pool) {
  for (const Rope& rope : program.ropes) angles_.emplace_back(angle_bytes(rope, options.max_tokens));
}

void CacheWriter::set_rows(std::span<const RowPlace> rows) {
  rows_ = rows;
  angles_filled_.assign(angles_.size(), false);
  // A page's keys interleave its positions, so one thread writes all of a head's new ones.
  runs_.clear();
  for (int row = 0; row < std::ssize(rows_); ++row) {
    if (row == 0 || rows_[row].segment != rows_[row - 1].segment || rows_[row].position % kPageTokens == 0)
      runs_.push_back({row, 0});
    ++runs_.back().count;
  }
}

void CacheWriter::run(const RopeAndCache& op, std::span<const Rows> slots) {
  if (op.rope) fill_angles(*op.rope);
  const KvState& state = program_.states[op.state];
  const int group_width = program_.slot_widths[op.query] / state.kv_heads;
  const auto runs = static_cast<int>(runs_.size());
  pool_.parallel_for(state.kv_heads * runs, [&](int index, int /*thread*/) {
    const int kv_head = index / runs;
    const Run run = runs_[index % runs];
    for (int row = run.first_row; row < run.first_row + run.count; ++row) {
      float* group = slots[op.query][row] + kv_head * group_width;
      if (op.write) {
        for (const Slot slot : {op.write->key, op.write->value})
          prefetch(slots[slot][row] + kv_head * state.head_size, state.head_size);
      }
      for (float* head = group; head < group + group_width; head += state.head_size) {
        if (op.query_norm) kernels_.normalize(norm_task(*op.query_norm, state.head_size), head, head);
        if (op.rope) rotate(*op.rope, row, head);
      }
    }
    if (op.write) write(op, slots, kv_head, run);
  });
}

void CacheWriter::fill_angles(int index) {
  if (angles_filled_[index]) return;
  angles_filled_[index] = true;
  const Rope& rope = program_.ropes[index];
  const std::size_t pairs = rope.frequencies.size();
  pool_.parallel_for(static_cast<int>(rows_.size()), [&](int row, int /*thread*/) {
    float* angles = angles_[index].as<float>() + 2 * pairs * row;
    for (std::size_t pair = 0; pair < pairs; ++pair) {
      const float angle = static_cast<float>(rows_[row].position) * rope.frequencies[pair];
      angles[pair] = std::cos(angle) * rope.scale;
      angles[pairs + pair] = std::sin(angle) * rope.scale;
    }
  });
}

void CacheWriter::rotate(int index, int row, float* head) const {
  const Rope& rope = program_.ropes[index];
  const auto pairs = static_cast<int>(rope.frequencies.size());
  const float* angles = angles_[index].as<float>() + 2 * pairs * row;
  const auto kernel = rope.pairing == Rope::Pairing::Halves ? kernels_.rotate_halves : kernels_.rotate_adjacent;
  kernel(head, angles, angles + pairs, pairs);
}

// Works on copies, because the key and the value may come from one slot.
void CacheWriter::write(const RopeAndCache& op, std::span<const Rows> slots, int kv_head, Run run) const {
  const KvHead head = kv_.head(op.state, kv_head, rows_[run.first_row].state_slot);
  const PageId* pages = kv_.pages(op.state, rows_[run.first_row]);
  const auto stage = [&](Slot slot, const std::optional<Norm>& norm, int row, float* staged) {
    const float* values = slots[slot][row] + kv_head * head.head_size;
    if (norm) return kernels_.normalize(norm_task(*norm, head.head_size), values, staged);
    std::copy_n(values, head.head_size, staged);
  };
  alignas(64) float key[kMaxHeadSize];
  alignas(64) float value[kMaxHeadSize];
  for (int row = run.first_row; row < run.first_row + run.count; ++row) {
    stage(op.write->key, op.write->key_norm, row, key);
    stage(op.write->value, op.write->value_norm, row, value);
    if (op.rope) rotate(*op.rope, row, key);
    const RowPlace& place = rows_[row];
    kv_kernels_.write(head, pages[place.position / kPageTokens], place.position % kPageTokens, key, value);
  }
}

}  // namespace tickwise::cpu
