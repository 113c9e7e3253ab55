#include "backends/cpu/paged_attention.h"

#include <algorithm>
#include <numeric>

namespace tickwise::cpu {
namespace {

// With fewer than this of the largest tasks for each thread, tasks of half the size keep the threads more level.
constexpr int kLeastLargestTasks = 4;
// A task is cut into pieces no larger than this part of a thread's work, so that none waits long for another.
constexpr int kPiecesPerThread = 8;
constexpr int kLeastSpansPerPiece = 2;
// Reading and converting a span takes about as long as attending to it with this many rows.
constexpr int kRowsPerRead = 2;
// A task whose records do not fit stays whole.
constexpr std::size_t kRecordBytesPerThread = 512 << 10;

std::size_t record_bytes(int threads) {
  return threads > 1 ? threads * kRecordBytesPerThread : 0;
}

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
  return threads * sizeof(AttentionScratch) + record_bytes(threads) + softmax_bytes(program, max_tokens);
}

PagedAttention::PagedAttention(const Program& program, const BackendOptions& options, const KvPool& kv,
                               const Kernels& kernels, ThreadPool& pool)
    : program_(program),
      kv_(kv),
      kv_kernels_(options.kv_type == KvType::F16 ? kernels.kv_f16 : kernels.kv_q8),
      pool_(pool),
      scratch_(pool.size() * sizeof(AttentionScratch)),
      records_(record_bytes(pool.size())),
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

int PagedAttention::first_position(const Task& task, int state) const {
  const int window = program_.states[state].window;
  return std::max(task.begin, window > 0 ? rows_[order_[task.reader->first]].position + 1 - window : 0);
}

KvPages PagedAttention::first_pages(const Task& task, int state) const {
  const RowPlace& place = rows_[order_[task.reader->first]];
  const int first = first_position(task, state) / kPageTokens;
  return {kv_.head(state, task.kv_head, place.state_slot).pool, kv_.pages(state, place) + first,
          divide_up(task.end, kPageTokens) - first};
}

void PagedAttention::make_tasks(const Attention& op, std::span<const Reader> readers) {
  const KvState& state = program_.states[op.state];
  const int heads = heads_of(program_, op.query, op.state);
  const int group = heads / state.kv_heads;
  // Query heads share a task, and so each read of their keys and values, as far as that leaves no thread idle.
  int all_heads = 0;
  for (const Reader& reader : readers) all_heads += reader.count * heads;
  const int per_thread = all_heads / pool_.size();
  const int most = per_thread >= kLeastLargestTasks * kMaxAttentionRows ? kMaxAttentionRows : kMaxAttentionRows / 2;
  const int per_task = std::clamp(per_thread, 1, most);
  // KV heads are the outer loop, so that each thread's share has long and short sequences alike.
  tasks_.clear();
  for (int kv_head = 0; kv_head < state.kv_heads; ++kv_head) {
    for (const Reader& reader : readers) {
      const int begin = kv_.has_ring(op.state) ? 0 : reader.begin;
      for (int first = 0; first < reader.count * group; first += per_task) {
        tasks_.push_back(
            {&reader, kv_head, first, std::min(per_task, reader.count * group - first), begin, reader.end});
      }
    }
  }
}

// A few long sequences have too few heads to keep the threads level. A task's first piece folds as usual, and the
// others leave records, which are folded in order afterwards, so the bits stay the same.
void PagedAttention::cut_long_tasks(int state) {
  record_tasks_.clear();
  if (pool_.size() == 1) return;
  const auto spans_of = [&](const Task& task) {
    return std::max(0, divide_up(task.end, kSpanTokens) - first_position(task, state) / kSpanTokens);
  };
  const auto cost_of = [&](const Task& task) { return std::int64_t{spans_of(task)} * (kRowsPerRead + task.heads); };
  std::int64_t all_cost = 0;
  for (const Task& task : tasks_) all_cost += cost_of(task);
  const std::int64_t piece_cost = all_cost / (kPiecesPerThread * pool_.size()) + 1;
  const std::size_t record_floats = program_.states[state].head_size + kSpanSummaryFloats;
  std::span<float> room(records_.as<float>(), records_.size() / sizeof(float));
  tasks_.swap(whole_tasks_);
  tasks_.clear();
  for (const Task& whole : whole_tasks_) {
    tasks_.push_back(whole);
    if (cost_of(whole) <= piece_cost) continue;
    const int spans = spans_of(whole);
    const int pieces = std::min(static_cast<int>(divide_up(cost_of(whole), piece_cost)), spans / kLeastSpansPerPiece);
    if (pieces < 2) continue;
    const std::size_t floats = record_floats * whole.heads * (spans - spans / pieces);
    if (floats > room.size()) continue;
    const int first_span = first_position(whole, state) / kSpanTokens;
    const auto begin_of = [&](int piece) { return (first_span + spans * piece / pieces) * kSpanTokens; };
    Task later = whole;
    later.records = {room.data(), begin_of(1)};
    room = room.subspan(floats);
    record_tasks_.push_back(later);
    for (int piece = 1; piece < pieces; ++piece) {
      tasks_.back().end = later.begin = begin_of(piece);
      tasks_.push_back(later);
    }
  }
}

void PagedAttention::fold(const Attention& op, std::span<const Reader> readers, Rows query, Rows output) {
  make_tasks(op, readers);
  cut_long_tasks(op.state);
  run(op, tasks_, query, output, kv_kernels_.attend);
  run(op, record_tasks_, query, output, kv_kernels_.fold_records);
}

void PagedAttention::run(const Attention& op, std::span<const Task> tasks, Rows query, Rows output,
                         void (*kernel)(const AttentionTask&)) {
  const KvState& state = program_.states[op.state];
  const int group = heads_of(program_, op.query, op.state) / state.kv_heads;
  pool_.parallel_for(static_cast<int>(tasks.size()), [&](int index, int thread) {
    const Task& task = tasks[index];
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
    kernel({
        .head = kv_.head(op.state, task.kv_head, place.state_slot),
        .pages = kv_.pages(op.state, place),
        .rows = rows,
        .row_count = task.heads,
        .begin = std::max(begin, task.begin),
        .end = std::min(end, task.end),
        .scale = op.scale,
        .scratch = scratch_.as<AttentionScratch>() + thread,
        .softcap = op.softcap,
        .next = index + 1 < std::ssize(tasks) ? first_pages(tasks[index + 1], op.state) : KvPages{},
        .records = task.records,
    });
  });
}

}  // namespace tickwise::cpu
