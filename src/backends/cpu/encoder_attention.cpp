#include "backends/cpu/encoder_attention.h"

#include <algorithm>

namespace tickwise::cpu {
namespace {

// Each task transposes its keys, which costs as much as attending with about 16 queries.
constexpr int kQueriesPerTask = 256;

}  // namespace

std::size_t EncoderAttention::scratch_bytes(const Program& program, int max_tokens, int threads) {
  std::size_t floats_per_token = 0;
  for (const Op& op : program.ops) {
    if (const auto* attention = std::get_if<BidirectionalAttention>(&op))
      floats_per_token = std::max<std::size_t>(floats_per_token, attention->head_size + kBidirectionalTile);
  }
  return threads * round_up(max_tokens, kBidirectionalPadding) * floats_per_token * sizeof(float);
}

EncoderAttention::EncoderAttention(const Program& program, int max_tokens, const Kernels& kernels, ThreadPool& pool)
    : program_(program),
      kernels_(kernels),
      pool_(pool),
      thread_bytes_(scratch_bytes(program, max_tokens, 1)),
      scratch_(pool.size() * thread_bytes_) {}

void EncoderAttention::run(const BidirectionalAttention& op, const Batch& batch, std::span<const Rows> slots) {
  queries_.clear();
  int row = 0;
  for (const Segment& segment : batch) {
    const auto tokens = static_cast<int>(segment.tokens.size());
    for (int first = 0; first < tokens; first += kQueriesPerTask)
      queries_.push_back({row, tokens, first, std::min(tokens, first + kQueriesPerTask)});
    row += tokens;
  }
  const int heads = program_.slot_widths[op.query] / op.head_size;
  // Heads are the inner loop: a thread reads the cache lines next to those that it has just read.
  pool_.parallel_for(static_cast<int>(queries_.size()) * heads, [&](int index, int thread) {
    const Queries& queries = queries_[index / heads];
    const auto head_in = [&](Slot slot) { return slots[slot][queries.segment_row] + index % heads * op.head_size; };
    kernels_.attend_bidirectionally({
        .queries = head_in(op.query),
        .keys = head_in(op.key),
        .values = head_in(op.value),
        .output = head_in(op.output),
        .stride = slots[op.query].stride,
        .head_size = op.head_size,
        .tokens = queries.tokens,
        .first_query = queries.first,
        .end_query = queries.end,
        .scale = op.scale,
        .scratch = reinterpret_cast<float*>(scratch_.data() + thread * thread_bytes_),
    });
  });
}

}  // namespace tickwise::cpu
