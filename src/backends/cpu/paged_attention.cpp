#include "backends/cpu/paged_attention.h"

#include <algorithm>
#include <numeric>

namespace tickwise::cpu {
namespace {

int heads_of(const Program& program, Slot query, int state) {
  return program.slot_widths[query] / program.states[state].head_size;
}

std::size_t softmax_bytes(const Program& program, int max_tokens) {
  int heads = 0;
  for (const Op& op : program.ops) {
    if (const auto* attention = std::get_if<Attention>(&op))
      heads = std::max(heads, heads_of(program, attention->query, attention->state));
  }
  return sizeof(SoftmaxState) * max_tokens * heads;
}

// The whole spans before both rows that lie in the same pages for both, in positions.
int common_prefix(const RowPlace& a, const RowPlace& b) {
  const int pages = std::min(a.position, b.position) / kPageTokens;
  const auto same = static_cast<int>(std::mismatch(a.pages, a.pages + pages, b.pages).first - a.pages);
  return same * kPageTokens / kSpanTokens * kSpanTokens;
}

}  // namespace

std::size_t PagedAttention::scratch_bytes(const Program& program, int max_tokens, int threads) {
  return threads * sizeof(AttentionScratch) + softmax_bytes(program, max_tokens);
}

PagedAttention::PagedAttention(const Program& program, const BackendOptions& options, const KvPool& kv,
                               const Kernels& kernels, ThreadPool& pool)
    : program_(program),
      kv_(kv),
      kv_kernels_(options.kv_type == KvType::F16 ? kernels.kv_f16 : kernels.kv_q8),
      pool_(pool),
      scratch_(pool.size() * sizeof(AttentionScratch)),
      softmax_states_(softmax_bytes(program, options.max_tokens)) {}

void PagedAttention::set_rows(std::span<const RowPlace> rows) {
  rows_ = rows;
  find_readers();
}

// Segments that start with the same pages read those once, together. The fold's order, and so its bits, stay the same.
void PagedAttention::find_readers() {
  order_.resize(rows_.size());
  std::iota(order_.begin(), order_.end(), 0);
  std::sort(order_.begin(), order_.end(),
            [&](int a, int b) { return std::pair(rows_[a].pages[0], a) < std::pair(rows_[b].pages[0], b); });
  const auto place = [&](int index) -> const RowPlace& { return rows_[order_[index]]; };
  own_readers_.clear();
  for (int index = 0; index < std::ssize(order_); ++index) {
    if (index == 0 || place(index).segment != place(index - 1).segment) own_readers_.push_back({index, 0, 0, 0});
    ++own_readers_.back().count;
    own_readers_.back().end = place(index).position + 1;
  }
  shared_readers_.clear();
  for (auto first = own_readers_.begin(); first != own_readers_.end();) {
    Reader shared = {first->first, first->count, 0, 0};
    auto next = first + 1;
    for (; next != own_readers_.end(); ++next) {
      const int common = common_prefix(place(first->first), place(next->first));
      if (common == 0) break;
      shared.end = shared.end == 0 ? common : std::min(shared.end, common);
      shared.count += next->count;
    }
    if (shared.end > 0) shared_readers_.push_back(shared);
    for (; first != next; ++first) first->begin = shared.end;
  }
}

void PagedAttention::attend(const Attention& op, Rows query, Rows output) {
  // No two sequences share a ring.
  if (!kv_.has_ring(op.state)) fold(op, shared_readers_, query, output);
  fold(op, own_readers_, query, output);
}

KvPages PagedAttention::first_pages(const Task& task, int state) const {
  const Reader& reader = *task.reader;
  const RowPlace& place = rows_[order_[reader.first]];
  const int window = program_.states[state].window;
  const int first = std::max(begin_of(reader, state), window > 0 ? place.position + 1 - window : 0) / kPageTokens;
  return {kv_.head(state, task.kv_head, place.state_slot).pool, kv_.pages(state, place) + first,
          divide_up(reader.end, kPageTokens) - first};
}

void PagedAttention::fold(const Attention& op, std::span<const Reader> readers, Rows query, Rows output) {
  const KvState& state = program_.states[op.state];
  const int heads = heads_of(program_, op.query, op.state);
  const int group = heads / state.kv_heads;
  // Query heads share a task, and so each read of their keys and values, as far as that leaves no thread idle.
  int all_heads = 0;
  for (const Reader& reader : readers) all_heads += reader.count * heads;
  const int per_task = std::clamp(all_heads / pool_.size(), 1, kMaxAttentionRows);
  // KV heads are the outer loop, so that each thread's share has long and short sequences alike.
  tasks_.clear();
  for (int kv_head = 0; kv_head < state.kv_heads; ++kv_head) {
    for (const Reader& reader : readers) {
      for (int first = 0; first < reader.count * group; first += per_task) {
        tasks_.push_back({&reader, kv_head, first, std::min(per_task, reader.count * group - first)});
      }
    }
  }
  pool_.parallel_for(static_cast<int>(tasks_.size()), [&](int index, int thread) {
    const Task& task = tasks_[index];
    const Reader& reader = *task.reader;
    AttentionRow rows[kMaxAttentionRows];
    int begin = reader.end;
    int end = 0;
    for (int i = 0; i < task.heads; ++i) {
      const int row = order_[reader.first + (task.first_head + i) / group];
      const int head = task.kv_head * group + (task.first_head + i) % group;
      const int row_end = rows_[row].position + 1;
      rows[i] = {query[row] + head * state.head_size, output[row] + head * state.head_size,
                 softmax_states_.as<SoftmaxState>() + head * rows_.size() + row,
                 state.window > 0 ? std::max(0, row_end - state.window) : 0, row_end};
      if (!op.sinks.empty()) rows[i].sink = op.sinks[head];
      begin = std::min(begin, rows[i].begin);
      end = std::max(end, row_end);
    }
    const RowPlace& place = rows_[order_[reader.first]];
    kv_kernels_.attend({
        .head = kv_.head(op.state, task.kv_head, place.state_slot),
        .pages = kv_.pages(op.state, place),
        .rows = rows,
        .row_count = task.heads,
        .begin = std::max(begin, begin_of(reader, op.state)),
        .end = std::min(end, reader.end),
        .scale = op.scale,
        .scratch = scratch_.as<AttentionScratch>() + thread,
        .softcap = op.softcap,
        .next = index + 1 < std::ssize(tasks_) ? first_pages(tasks_[index + 1], op.state) : KvPages{},
    });
  });
}

}  // namespace tickwise::cpu
