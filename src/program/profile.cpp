#include "program/profile.h"

#include <algorithm>
#include <utility>

namespace tickwise {
namespace {

void add_product(const Matrix& matrix, double rows, OpWork& work) {
  if (rows == 0) return;
  work.operations += 2 * rows * matrix.rows() * matrix.columns();
  work.bytes += matrix.bytes();
}

void add_lookup(const Matrix& table, double rows, OpWork& work) {
  work.operations += rows * table.columns();
  work.bytes += rows * table.bytes() / table.rows();
}

}  // namespace

Profiler::Profiler(const Program& program, int pages, std::size_t page_bytes)
    : program_(program),
      bytes_per_kv_value_(static_cast<double>(page_bytes) / kPageTokens / cost_of(program).kv_values_per_token),
      last_count_(pages) {
  reaches_.reserve(program.states.size());
}

void Profiler::start(const Batch& batch) {
  batch_ = &batch;
  only_logit_rows_ = false;
  reaches_.clear();
  rows_ = 0;
  for (const Segment& segment : batch) rows_ += segment.tokens.size();
  profile_ = {};
  mark_ = Clock::now();
}

void Profiler::finished(const Op& op, std::span<const int> expert_rows) {
  OpWork& work = profile_[op.index()];
  const Clock::time_point now = Clock::now();
  work.seconds += std::chrono::duration<double>(now - mark_).count();
  mark_ = now;
  for_each_dense_product(op, [&](const Linear& linear) { add_product(linear.weight, rows_, work); });
  if (const auto* embed = std::get_if<Embed>(&op)) {
    add_lookup(embed->table, rows_, work);
    if (embed->positions) add_lookup(*embed->positions, rows_, work);
  } else if (const auto* normalize = std::get_if<Normalize>(&op)) {
    work.operations += 4 * rows_ * program_.slot_widths[normalize->input];
    if (rows_ > 0) work.bytes += sizeof(float) * (normalize->norm.weight.size() + normalize->norm.bias.size());
  } else if (const auto* rope = std::get_if<RopeAndCache>(&op)) {
    const int key_width = rope->write ? program_.slot_widths[rope->write->key] : 0;
    work.operations += 3 * rows_ * (program_.slot_widths[rope->query] + key_width);
    if (rope->write) work.bytes += rows_ * position_bytes(rope->state);
  } else if (const auto* mixture = std::get_if<Experts>(&op)) {
    for (std::size_t id = 0; id < expert_rows.size(); ++id) {
      const auto& [gate, up, down] = mixture->experts[id];
      for (const Linear* linear : {&gate, &up, &down}) add_product(linear->weight, expert_rows[id], work);
    }
  } else if (const auto* attention = std::get_if<Attention>(&op)) {
    const Reach& seen = reach(program_.states[attention->state].window);
    work.operations += 4 * seen.attended * program_.slot_widths[attention->query];
    work.bytes += seen.positions * position_bytes(attention->state);
  } else if (std::holds_alternative<KeepLogitRows>(op)) {
    only_logit_rows_ = true;
    reaches_.clear();
    rows_ = 0;
    for (const Segment& segment : *batch_) rows_ += segment.logit_rows;
  }
}

const Profiler::Reach& Profiler::reach(int window) {
  if (const auto known = std::ranges::find(reaches_, window, &Reach::window); known != reaches_.end()) return *known;
  Reach& seen = reaches_.emplace_back(Reach{.window = window});
  ++count_;
  for (const Segment& segment : *batch_) {
    const int end = segment.first_position + static_cast<int>(segment.tokens.size());
    const int first = only_logit_rows_ ? end - segment.logit_rows : segment.first_position;
    if (first == end) continue;
    const auto begin_for = [window](int position) { return window > 0 ? std::max(0, position + 1 - window) : 0; };
    for (int position = first; position < end; ++position) seen.attended += position + 1 - begin_for(position);
    const int begin = begin_for(first);
    for (int page = begin / kPageTokens; page * kPageTokens < end; ++page) {
      if (std::exchange(last_count_[segment.pages[page]], count_) == count_) continue;
      seen.positions += std::min(end, (page + 1) * kPageTokens) - std::max(begin, page * kPageTokens);
    }
  }
  return seen;
}

double Profiler::position_bytes(int state) const {
  return 2 * bytes_per_kv_value_ * program_.states[state].kv_heads * program_.states[state].head_size;
}

}  // namespace tickwise
