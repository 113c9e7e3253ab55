#include "program/profile.h"

#include <algorithm>
#include <cmath>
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

void add_even_routing(const Experts& mixture, double rows, OpWork& work) {
  const double share = 1.0 * mixture.active / std::ssize(mixture.experts);
  const double chance_of_use = 1 - std::pow(1 - share, rows);
  for (const auto& [gate, up, down] : mixture.experts) {
    for (const Linear* linear : {&gate, &up, &down}) {
      work.operations += 2 * rows * share * linear->weight.rows() * linear->weight.columns();
      work.bytes += chance_of_use * linear->weight.bytes();
    }
  }
}

}  // namespace

Profiler::Profiler(const Program& program, const BackendOptions& options, std::vector<std::size_t> page_bytes)
    : program_(program), options_(options), page_bytes_(std::move(page_bytes)), last_count_(options.pages) {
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

void Profiler::resume(bool only_logit_rows) {
  if (only_logit_rows && !only_logit_rows_) keep_logit_rows();
  mark_ = Clock::now();
}

void Profiler::finished(const Op& op, std::span<const int> expert_rows) {
  OpWork& work = profile_[op.index()];
  const Clock::time_point now = Clock::now();
  work.seconds += std::chrono::duration<double>(now - mark_).count();
  mark_ = now;
  count(op, expert_rows, work);
}

void Profiler::finished_together(std::span<const Op> ops) {
  for (const Op& op : ops) {
    count(op, {}, profile_[op.index()]);
    if (const auto* mixture = std::get_if<Experts>(&op)) add_even_routing(*mixture, rows_, profile_[op.index()]);
  }
}

void Profiler::count(const Op& op, std::span<const int> expert_rows, OpWork& work) {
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
    const Reach& seen = reach(program_.states[attention->state]);
    work.operations += 4 * seen.attended * program_.slot_widths[attention->query];
    work.bytes += seen.positions * position_bytes(attention->state);
  } else if (const auto* bidirectional = std::get_if<BidirectionalAttention>(&op)) {
    for (const Segment& segment : *batch_)
      work.operations +=
          4.0 * segment.tokens.size() * segment.tokens.size() * program_.slot_widths[bidirectional->query];
  } else if (const auto* delta = std::get_if<GatedDelta>(&op)) {
    work.operations += rows_ * delta->operations();
    work.bytes += sizeof(float) * (2.0 * batch_->size() * delta->state_values() + delta->convolution.size());
  } else if (const auto* gate = std::get_if<Gate>(&op)) {
    work.operations += 2 * rows_ * program_.slot_widths[gate->input];
  } else if (std::holds_alternative<KeepLogitRows>(op)) {
    keep_logit_rows();
  }
}

void Profiler::keep_logit_rows() {
  only_logit_rows_ = true;
  reaches_.clear();
  rows_ = 0;
  for (const Segment& segment : *batch_) rows_ += segment.logit_rows;
}

const Profiler::Reach& Profiler::reach(const KvState& state) {
  const int window = state.window;
  if (const auto known = std::ranges::find(reaches_, window, &Reach::window); known != reaches_.end()) return *known;
  Reach& seen = reaches_.emplace_back(Reach{.window = window});
  ++count_;
  const bool shares_pages = ring_pages(state, options_) == 0;
  for (const Segment& segment : *batch_) {
    const int end = segment.end_position();
    const int first = only_logit_rows_ ? end - segment.logit_rows : segment.first_position;
    if (first == end) continue;
    const auto begin_for = [window](int position) { return window > 0 ? std::max(0, position + 1 - window) : 0; };
    for (int position = first; position < end; ++position) seen.attended += position + 1 - begin_for(position);
    const int begin = begin_for(first);
    for (int page = begin / kPageTokens; page * kPageTokens < end; ++page) {
      if (shares_pages && std::exchange(last_count_[segment.pages[page]], count_) == count_) continue;
      seen.positions += std::min(end, (page + 1) * kPageTokens) - std::max(begin, page * kPageTokens);
    }
  }
  return seen;
}

double Profiler::position_bytes(int state) const {
  return static_cast<double>(page_bytes_[state]) / kPageTokens;
}

}  // namespace tickwise
