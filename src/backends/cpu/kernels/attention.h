#pragma once

#include "backends/cpu/kernels/kv.h"

// Paged attention. A tile of rows shares each load of a key or a value. Whatever the tile, a row's scores are summed
// in the order of the dimensions and its values in the order of the positions, so its bits do not depend on its
// neighbours. Masked positions are skipped: their slots may hold anything.
namespace tickwise::cpu {

// One span for a tile of `Rows` rows.
template <class V, class Kv, int Rows>
class SpanFold {
 public:
  // `queries` is [head_size][kTileTokens], already scaled. `start` is the span's first position.
  SpanFold(const AttentionTask& task, const AttentionRow* rows, const float* queries, int start)
      : task_(task), rows_(rows), queries_(queries), start_(start) {
    TICKWISE_EACH(r, Rows) {
      begin_[r] = within(rows[r].begin - start, 0, kSpanTokens);
      end_[r] = within(rows[r].end - start, 0, kSpanTokens);
      all_begin_ = begin_[r] > all_begin_ ? begin_[r] : all_begin_;
      all_end_ = end_[r] < all_end_ ? end_[r] : all_end_;
      if (begin_[r] == end_[r]) continue;
      any_begin_ = begin_[r] < any_begin_ ? begin_[r] : any_begin_;
      any_end_ = end_[r] > any_end_ ? end_[r] : any_end_;
    }
  }

  void run() {
    if (any_begin_ >= any_end_) return;
    // With one row, more vectors at a time keep enough sums in flight to hide their latency.
    constexpr int kWide = Rows <= 2 ? 4 : 2;
    constexpr int kKeyVectors = kWide * V::kLanes > kPageTokens ? 2 : kWide;
    constexpr int kKeySlots = kKeyVectors * V::kLanes;
    for (int at = any_begin_ / kKeySlots * kKeySlots; at < any_end_; at += kKeySlots) score<kKeyVectors>(at);
    for (int r = 0; r < Rows; ++r) {
      if (begin_[r] < end_[r]) weigh(r);
    }
    const int head_size = task_.head.head_size;
    int dimension = 0;
    for (; dimension + kWide * V::kLanes <= head_size; dimension += kWide * V::kLanes) mix<kWide>(dimension);
    for (; dimension < head_size; dimension += V::kLanes) mix<1>(dimension);
  }

 private:
  using Floats = typename V::Floats;

  static int within(int value, int lowest, int highest) {
    return value < lowest ? lowest : value > highest ? highest : value;
  }

  const std::byte* keys_at(int offset) const {
    return keys_of<V>(task_.head, task_.pages[(start_ + offset) / kPageTokens]);
  }

  // Fills weights_ with q . k for the positions from offset `at` on, and fetches their page's values meanwhile.
  template <int Vectors>
  void score(int at) {
    const std::byte* keys = keys_at(at);
    const std::byte* values = keys + task_.head.half_bytes;
    const int head_size = task_.head.head_size;
    const int slot = at % kPageTokens;
    Floats sums[Rows][Vectors];
    TICKWISE_EACH(r, Rows)
      TICKWISE_EACH(v, Vectors) sums[r][v] = V::splat(0.0F);
    for (std::ptrdiff_t dimension = 0; dimension < head_size; ++dimension) {
      __builtin_prefetch(values + dimension * kPageTokens * Kv::kValueBytes);
      Floats key[Vectors];
      TICKWISE_EACH(v, Vectors) key[v] = Kv::key(keys, head_size, dimension, slot + v * V::kLanes);
      TICKWISE_EACH(r, Rows) {
        const Floats query = V::splat(queries_[dimension * kTileTokens + r]);
        TICKWISE_EACH(v, Vectors) sums[r][v] = V::fma(query, key[v], sums[r][v]);
      }
    }
    TICKWISE_EACH(r, Rows)
      TICKWISE_EACH(v, Vectors) V::store(weights_[r] + at + v * V::kLanes, sums[r][v]);
  }

  // Turns a row's scores into exp(score - the span's max), and merges the span's max and sum into the row's.
  void weigh(int r) {
    constexpr float kMasked = -__builtin_inff();
    float* weights = weights_[r];
    const int first = begin_[r] / V::kLanes * V::kLanes;
    const int end = end_[r];
    for (int at = first; at < begin_[r]; ++at) weights[at] = kMasked;
    for (int at = end; at % V::kLanes != 0; ++at) weights[at] = kMasked;
    Floats largest = V::splat(kMasked);
    for (int at = first; at < end; at += V::kLanes) largest = V::max(largest, V::load(weights + at));
    const float span_max = V::max_lane(largest);
    Floats total = V::splat(0.0F);
    for (int at = first; at < end; at += V::kLanes) {
      const Floats weight = vector::exp<V>(V::load(weights + at) - span_max);
      V::store(weights + at, weight);
      total += weight;
    }
    SoftmaxState& state = *rows_[r].state;
    if (starts_here(r)) state = {span_max, 0};
    // The side with the larger max keeps a factor of exactly 1.
    const bool grows = span_max > state.max;
    const float shrink = vector::exp<V>(V::splat(grows ? state.max - span_max : span_max - state.max))[0];
    old_factor_[r] = grows ? shrink : 1;
    new_factor_[r] = grows ? 1 : shrink;
    state = {grows ? span_max : state.max, state.sum * old_factor_[r] + V::sum_lanes(total) * new_factor_[r]};
  }

  // Sums the weighted values of some dimensions, and merges them into the rows' outputs.
  template <int Vectors>
  void mix(int dimension) {
    Floats sums[Rows][Vectors];
    TICKWISE_EACH(r, Rows)
      TICKWISE_EACH(v, Vectors) sums[r][v] = V::splat(0.0F);
    for (int page = any_begin_ / kPageTokens * kPageTokens; page < any_end_; page += kPageTokens) {
      const int begin = within(any_begin_, page, page + kPageTokens);
      const int end = within(any_end_, page, page + kPageTokens);
      if (all_begin_ <= begin && end <= all_end_) {
        add_values<false>(page, begin, end, dimension, sums);
      } else {
        add_values<true>(page, begin, end, dimension, sums);
      }
    }
    TICKWISE_EACH(r, Rows) {
      if (begin_[r] == end_[r]) continue;
      TICKWISE_EACH(v, Vectors) {
        float* output = rows_[r].output + dimension + v * V::kLanes;
        Floats merged = sums[r][v];
        if (!starts_here(r)) merged = V::fma(V::load(output), V::splat(old_factor_[r]), merged * new_factor_[r]);
        V::store(output, rows_[r].end <= start_ + kSpanTokens ? merged * (1 / rows_[r].state->sum) : merged);
      }
    }
  }

  // Offsets [begin, end) of the page at offset `page`. Fetches the keys of the same page of the next span meanwhile.
  template <bool Masked, int Vectors>
  [[gnu::always_inline]] void add_values(int page, int begin, int end, int dimension,
                                         Floats (&sums)[Rows][Vectors]) const {
    const int head_size = task_.head.head_size;
    const std::byte* values = keys_at(page) + task_.head.half_bytes;
    const std::byte* upcoming = start_ + page + kSpanTokens < task_.end ? keys_at(page + kSpanTokens) : values;
    for (std::ptrdiff_t at = begin; at < end; ++at) {
      const std::byte* ahead = upcoming + ((at - page) * head_size + dimension) * Kv::kValueBytes;
      TICKWISE_EACH(line, (Vectors * V::kLanes * Kv::kValueBytes + 63) / 64) __builtin_prefetch(ahead + 64 * line);
      Floats value[Vectors];
      TICKWISE_EACH(v, Vectors) value[v] = Kv::value(values, head_size, at - page, dimension + v * V::kLanes);
      TICKWISE_EACH(r, Rows) {
        if (Masked && (at < begin_[r] || at >= end_[r])) continue;
        const Floats weight = V::splat(weights_[r][at]);
        TICKWISE_EACH(v, Vectors) sums[r][v] = V::fma(weight, value[v], sums[r][v]);
      }
    }
  }

  bool starts_here(int r) const { return rows_[r].begin >= start_; }

  alignas(64) float weights_[Rows][kSpanTokens];
  const AttentionTask& task_;
  const AttentionRow* rows_;
  const float* queries_;
  int start_;
  // Offsets into the span: what each row attends to, what any row does, and what all do.
  int begin_[Rows];
  int end_[Rows];
  int any_begin_ = kSpanTokens;
  int any_end_ = 0;
  int all_begin_ = 0;
  int all_end_ = kSpanTokens;
  float old_factor_[Rows];
  float new_factor_[Rows];
};

template <class V, class Kv, int Rows>
[[gnu::noinline]] void fold_span(const AttentionTask& task, int first_row, int start) {
  const float* queries =
      task.scratch + first_row / kTileTokens * kTileTokens * task.head.head_size + first_row % kTileTokens;
  SpanFold<V, Kv, Rows>(task, task.rows + first_row, queries, start).run();
}

template <class V, class Kv>
void attend(const AttentionTask& task) {
  const int head_size = task.head.head_size;
  for (int row = 0; row < task.row_count; ++row) {
    float* queries = task.scratch + row / kTileTokens * kTileTokens * head_size + row % kTileTokens;
    for (int i = 0; i < head_size; ++i) queries[i * kTileTokens] = task.rows[row].query[i] * task.scale;
  }
  // Spans are the outer loop, so that one stays in the first-level cache for all the rows.
  for (int start = task.begin / kSpanTokens * kSpanTokens; start < task.end; start += kSpanTokens) {
    for (int row = 0, count = 0; row < task.row_count; row += count) {
      count = vector::tile_size<V>(task.row_count - row);
      const auto fold = count == 1   ? fold_span<V, Kv, 1>
                        : count == 2 ? fold_span<V, Kv, 2>
                        : count == 3 ? fold_span<V, Kv, 3>
                        : count == 4 ? fold_span<V, Kv, 4>
                                     : fold_span<V, Kv, vector::kLargestTile<V>>;
      fold(task, row, start);
    }
  }
}

}  // namespace tickwise::cpu
