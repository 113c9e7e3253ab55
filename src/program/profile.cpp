#include "program/profile.h"

#include <algorithm>
#include <utility>

namespace tickwise {

Profiler::Profiler(const Program& program, int pages, std::size_t page_bytes)
    : program_(program),
      bytes_per_kv_value_(static_cast<double>(page_bytes) / kPageTokens / cost_of(program).kv_values_per_token),
      last_count_(pages) {}

void Profiler::start(const Batch& batch) {
  batch_ = &batch;
  only_logit_rows_ = false;
  reach_ = {};
  rows_ = 0;
  for (const Segment& segment : batch) rows_ += segment.tokens.size();
  profile_ = {};
  mark_ = Clock::now();
}

void Profiler::finished(const Op& op) {
  OpWork& work = profile_[op.index()];
  const Clock::time_point now = Clock::now();
  work.seconds += std::chrono::duration<double>(now - mark_).count();
  mark_ = now;
  for_each_product(op, [&](const Matrix& matrix) { add_product(matrix, work); });
  if (const auto* embed = std::get_if<Embed>(&op)) {
    work.operations += rows_ * embed->table.columns();
    work.bytes += rows_ * row_bytes(embed->table.type, embed->table.columns());
  } else if (const auto* rope = std::get_if<RopeAndCache>(&op)) {
    work.operations += 3 * rows_ * (program_.slot_widths[rope->query] + program_.slot_widths[rope->key]);
    work.bytes += rows_ * position_bytes(rope->state);
  } else if (const auto* attention = std::get_if<Attention>(&op)) {
    const Reach& seen = reach(program_.states[attention->state].window);
    work.operations += 4 * seen.attended * program_.slot_widths[attention->query];
    work.bytes += seen.positions * position_bytes(attention->state);
  } else if (std::holds_alternative<KeepLogitRows>(op)) {
    only_logit_rows_ = true;
    reach_ = {};
    rows_ = 0;
    for (const Segment& segment : *batch_) rows_ += segment.logit_rows;
  }
}

const Profiler::Reach& Profiler::reach(int window) {
  if (reach_.window == window) return reach_;
  reach_ = {.window = window};
  ++count_;
  for (const Segment& segment : *batch_) {
    const int end = segment.first_position + static_cast<int>(segment.tokens.size());
    const int first = only_logit_rows_ ? end - segment.logit_rows : segment.first_position;
    if (first == end) continue;
    const auto begin_for = [window](int position) { return window > 0 ? std::max(0, position + 1 - window) : 0; };
    for (int position = first; position < end; ++position) reach_.attended += position + 1 - begin_for(position);
    const int begin = begin_for(first);
    for (int page = begin / kPageTokens; page * kPageTokens < end; ++page) {
      if (std::exchange(last_count_[segment.pages[page]], count_) == count_) continue;
      reach_.positions += std::min(end, (page + 1) * kPageTokens) - std::max(begin, page * kPageTokens);
    }
  }
  return reach_;
}

double Profiler::position_bytes(int state) const {
  return 2 * bytes_per_kv_value_ * program_.states[state].kv_heads * program_.states[state].head_size;
}

void Profiler::add_product(const Matrix& matrix, OpWork& work) const {
  if (rows_ == 0) return;
  work.operations += 2 * rows_ * matrix.rows() * matrix.columns();
  work.bytes += matrix.rows() * row_bytes(matrix.type, matrix.columns());
}

}  // namespace tickwise
