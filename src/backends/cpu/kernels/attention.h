#pragma once

#include "backends/cpu/kernels/integer_span.h"
#include "backends/cpu/kernels/span_fold.h"

// Paged attention. A tile of rows shares each load of a key or a value. Products are exact integers, and a row's floats
// go through the same operations in any tile, so its bits do not depend on its neighbours. A masked slot may hold
// anything: its score is replaced, and its value meets an integer weight of 0.
namespace tickwise::cpu {

// One span's softmax for a tile of rows, and its part in their fold.
template <class V>
class SpanSoftmax {
 public:
  // `start` is the span's first position.
  SpanSoftmax(const AttentionTask& task, int first_row, int rows, int start)
      : task_(task), rows_(task.rows + first_row), first_row_(first_row), row_count_(rows), start_(start) {
    for (int r = 0; r < rows; ++r) {
      row_begin_[r] = within_span(rows_[r].begin - start);
      row_end_[r] = within_span(rows_[r].end - start);
      whole_ = whole_ && row_end_[r] - row_begin_[r] == kSpanTokens;
      if (is_empty(r)) continue;
      begin = row_begin_[r] < begin ? row_begin_[r] : begin;
      end = row_end_[r] > end ? row_end_[r] : end;
    }
    begin = begin / kPageTokens * kPageTokens;
  }

  // Turns `scores` into `weights`, and moves the rows' states past this span.
  [[gnu::noinline]] void weigh(const SpanScales& scales) {
    whole_ ? weigh_rows<false>(scales) : weigh_rows<true>(scales);
  }

  // Adds some dimensions of a row's weighted values to its output.
  template <int Vectors>
  [[gnu::always_inline]] void merge(int r, int dimension, const typename V::Ints (&sums)[Vectors]) const {
    if (is_empty(r)) return;
    const Destination to = destinations_[r];
    TICKWISE_EACH(v, Vectors)
      add_to_output<V>(to.output + dimension + v * V::kLanes, V::to_floats(sums[v]), to.factors, to.is_first);
  }

  static constexpr int kRows = vector::kLargestTile<V>;
  alignas(64) float scores[kRows][kSpanTokens];  // Still to be multiplied by the query's scale.
  alignas(64) std::int16_t weights[kRows][kSpanTokens];
  // The offsets into the span that any row attends to, from the start of a page.
  int begin = kSpanTokens;
  int end = 0;

 private:
  using Floats = typename V::Floats;

  struct Destination {
    float* output;
    FoldFactors factors;
    bool is_first;
  };

  static int within_span(int offset) { return offset < 0 ? 0 : offset > kSpanTokens ? kSpanTokens : offset; }
  bool is_empty(int r) const { return row_begin_[r] == row_end_[r]; }

  template <bool Masked, class Action>
  [[gnu::always_inline]] void for_each_vector(const Action& action) const {
    if constexpr (Masked) {
      for (int at = begin; at < end; at += V::kLanes) action(at);
    } else {
      _Pragma("GCC unroll 8") for (int at = 0; at < kSpanTokens; at += V::kLanes) action(at);
    }
  }

  // `values` in the lanes that the row attends to, and `otherwise` in the rest.
  template <bool Masked>
  [[gnu::always_inline]] Floats mask(int r, int at, Floats values, float otherwise) const {
    if constexpr (!Masked) return values;
    static constexpr float kLane[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const auto before = [&](int offset, Floats then, Floats after) {
      return V::if_less(V::load(kLane), V::splat(static_cast<float>(offset - at)), then, after);
    };
    return before(row_begin_[r], V::splat(otherwise), before(row_end_[r], values, V::splat(otherwise)));
  }

  // Each stage goes through all the rows, so that their long chains of dependent operations overlap.
  template <bool Masked>
  [[gnu::always_inline]] void weigh_rows(const SpanScales& scales) {
    // A smaller weight changes no sum, and its square could be a slow subnormal.
    constexpr float kLeastExponent = -26;
    float units[kRows];
    float largest[kRows];
    float total[kRows];
    float norm[kRows];
    for (int r = 0; r < row_count_; ++r) {
      units[r] = task_.softcap > 0 ? cap_scores(r) : task_.scratch->query_scales[first_row_ + r] * kLog2E;
      Floats most = V::splat(-__builtin_inff());
      for_each_vector<Masked>(
          [&](int at) { most = V::max(most, mask<Masked>(r, at, V::load(scores[r] + at), -__builtin_inff())); });
      largest[r] = V::max_lane(most);
    }
    for (int r = 0; r < row_count_; ++r) {
      const Floats unit = V::splat(units[r]);
      const Floats most = V::splat(largest[r]);
      Floats sum = V::splat(0.0F);
      Floats squares = V::splat(0.0F);
      for_each_vector<Masked>([&](int at) {
        const Floats exponent = (V::load(scores[r] + at) - most) * unit;
        const Floats share = vector::quick_exp2<V>(V::max(V::splat(kLeastExponent), exponent));
        const Floats weight = mask<Masked>(r, at, share * V::load(scales.value_scales + at), 0);
        V::store(scores[r] + at, weight);
        sum += mask<Masked>(r, at, share, 0);
        squares = V::fma(weight, weight, squares);
      });
      total[r] = V::sum_lanes(sum);
      norm[r] = V::sum_lanes(squares);
    }
    for (int r = 0; r < row_count_; ++r) {
      if (!is_empty(r)) advance(r, {largest[r] * units[r], total[r], __builtin_sqrtf(norm[r]) * (1 / kWeightNorm)});
    }
    for (int r = 0; r < row_count_; ++r) {
      const Floats factor = V::splat(is_empty(r) ? 0 : weight_factor_[r]);
      for_each_vector<Masked>([&](int at) {
        V::narrow_to_halves(weights[r] + at, vector::scale_to_halves<V>(V::load(scores[r] + at), factor));
      });
    }
  }

  // Replaces a row's scores by their tanh, and returns what those are to be multiplied by.
  float cap_scores(int r) {
    const float twice = 2 * task_.scratch->query_scales[first_row_ + r] / task_.softcap;
    for_each_vector<true>(
        [&](int at) { V::store(scores[r] + at, 1 - 2 / (vector::exp<V>(V::load(scores[r] + at) * twice) + 1)); });
    return task_.softcap * kLog2E;
  }

  // Takes the span into the row's state or into its record, and works out where its weighted values go.
  [[gnu::always_inline]] void advance(int r, SpanSummary summary) {
    weight_factor_[r] = 1 / summary.weight_scale;
    if (task_.records.floats == nullptr) {
      destinations_[r] = {rows_[r].output, advance_row<V>(rows_[r], start_, summary), rows_[r].begin >= start_};
    } else {
      float* record = record_of<V>(task_, first_row_ + r, start_);
      __builtin_memcpy(record + task_.head.head_size, &summary, sizeof summary);
      destinations_[r] = {record, {0, 1}, true};
    }
  }

  const AttentionTask& task_;
  const AttentionRow* rows_;
  int first_row_;
  int row_count_;
  int start_;
  bool whole_ = true;  // Every row attends to all of the span.
  int row_begin_[kRows];
  int row_end_[kRows];
  float weight_factor_[kRows];
  Destination destinations_[kRows];
};

// The scores of `Vectors` vectors of positions from offset `at` on.
template <class V, int Rows, int Vectors, class Span>
[[gnu::always_inline]] inline void score_keys(const AttentionTask& task, const Span& span, int first_row, int at,
                                              SpanSoftmax<V>& softmax) {
  constexpr int kWidth = Vectors * V::kLanes;
  const int slot = at % kPageTokens;
  const auto page = span.page(at - slot);
  const auto* queries = task.scratch->queries + first_row;
  typename V::Ints sums[Rows][Vectors];
  TICKWISE_EACH(r, Rows)
    TICKWISE_EACH(v, Vectors) sums[r][v] = V::splat(0);
  for (std::ptrdiff_t dimension = 0; dimension < page.head_size; dimension += 2) {
    page.template fetch_for_keys<2 * kWidth>(slot * page.head_size + dimension * kWidth);
    typename V::Ints keys[Vectors];
    TICKWISE_EACH(v, Vectors) keys[v] = page.keys(dimension, slot + v * V::kLanes);
    TICKWISE_EACH(r, Rows) {
      const auto query = vector::splat_word<V>(queries[r] + dimension);
      TICKWISE_EACH(v, Vectors) sums[r][v] = V::dot_paired(sums[r][v], keys[v], query);
    }
  }
  TICKWISE_EACH(v, Vectors) {
    const auto scales = V::load(span.scales.key_scales + at + v * V::kLanes);
    TICKWISE_EACH(r, Rows) V::store(softmax.scores[r] + at + v * V::kLanes, V::to_floats(sums[r][v]) * scales);
  }
}

// Sums the weighted values of `Vectors` vectors of dimensions, and merges them into the rows' outputs.
template <class V, int Rows, int Vectors, class Span>
[[gnu::always_inline]] inline void mix_values(const Span& span, int dimension, const SpanSoftmax<V>& softmax) {
  constexpr int kWidth = Vectors * V::kLanes;
  typename V::Ints sums[Rows][Vectors];
  TICKWISE_EACH(r, Rows)
    TICKWISE_EACH(v, Vectors) sums[r][v] = V::splat(0);
  for (int offset = softmax.begin; offset < softmax.end; offset += kPageTokens) {
    const auto page = span.page(offset);
    const int slots = softmax.end - offset < kPageTokens ? softmax.end - offset : kPageTokens;
    for (std::ptrdiff_t slot = 0; slot < slots; slot += 2) {
      page.template fetch_for_values<2 * kWidth>(dimension * kPageTokens + slot * kWidth);
      typename V::Ints values[Vectors];
      TICKWISE_EACH(v, Vectors) values[v] = page.values(slot, dimension + v * V::kLanes);
      TICKWISE_EACH(r, Rows) {
        const auto weights = vector::splat_word<V>(softmax.weights[r] + offset + slot);
        TICKWISE_EACH(v, Vectors) sums[r][v] = V::dot_paired(sums[r][v], values[v], weights);
      }
    }
  }
  TICKWISE_EACH(r, Rows) softmax.merge(r, dimension, sums[r]);
}

// One span for a tile of `Rows` rows.
template <class V, int Rows, class Span>
[[gnu::noinline]] void fold_tile(const AttentionTask& task, const Span& span, int first_row, int start) {
  SpanSoftmax<V> softmax(task, first_row, Rows, start);
  if (softmax.begin >= softmax.end) return;
  // With few rows, more vectors at a time keep enough sums in flight to hide their latency.
  constexpr int kWide = Rows <= 2 ? 4 : 2;
  constexpr int kKeyVectors = kWide * V::kLanes > kPageTokens ? 2 : kWide;
  for (int at = softmax.begin; at < softmax.end; at += kKeyVectors * V::kLanes)
    score_keys<V, Rows, kKeyVectors>(task, span, first_row, at, softmax);
  softmax.weigh(span.scales);
  const int head_size = task.head.head_size;
  int dimension = 0;
  for (; dimension + kWide * V::kLanes <= head_size; dimension += kWide * V::kLanes)
    mix_values<V, Rows, kWide>(span, dimension, softmax);
  for (; dimension < head_size; dimension += V::kLanes) mix_values<V, Rows, 1>(span, dimension, softmax);
}

template <class V, class Span>
void fold_span(const AttentionTask& task, const Span& span, int start) {
  for (int row = 0, count = 0; row < task.row_count; row += count) {
    count = vector::tile_size<V>(task.row_count - row);
    const auto fold = count == 1   ? fold_tile<V, 1, Span>
                      : count == 2 ? fold_tile<V, 2, Span>
                      : count == 3 ? fold_tile<V, 3, Span>
                      : count == 4 ? fold_tile<V, 4, Span>
                                   : fold_tile<V, vector::kLargestTile<V>, Span>;
    fold(task, span, row, start);
  }
}

template <class V, class Kv>
void attend(const AttentionTask& task) {
  const int head_size = task.head.head_size;
  for (int row = 0; row < task.row_count; ++row) {
    const float* query = task.rows[row].query;
    const float factor = integer_factor<V>(query, head_size, kLargestInteger, kQueryKeyNorm, __FLT_MAX__);
    task.scratch->query_scales[row] = task.scale / factor;
    for (int i = 0; i < head_size; i += V::kLanes) {
      V::narrow_to_halves(task.scratch->queries[row] + i,
                          vector::scale_to_halves<V>(V::load(query + i), V::splat(factor)));
    }
  }
  // Spans are the outer loop, so that one stays in the first-level cache for all the rows.
  for (int start = task.begin / kSpanTokens * kSpanTokens; start < task.end; start += kSpanTokens) {
    const CachedSpan<V, Kv> cached(task, start);
    if (task.row_count <= vector::kLargestTile<V>) {
      fold_span<V>(task, cached, start);
    } else {
      fold_span<V>(task, StagedSpan<V>(task, cached), start);
    }
  }
}

}  // namespace tickwise::cpu
