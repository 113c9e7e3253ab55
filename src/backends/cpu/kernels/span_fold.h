#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "compute/vector/math.h"

// How a span's result joins a row's fold: at once, or later from a record, by the same operations.
namespace tickwise::cpu {

// Scores are kept in units of ln 2, for exp2.
inline constexpr float kLog2E = 1.44269504F;

// What a span's weighted values, and the row's output so far, are multiplied by before they are added.
struct FoldFactors {
  float old_factor;
  float new_factor;
};

// Merges the max and the sum of the span at position `start` into the row's.
template <class V>
[[gnu::always_inline]] inline FoldFactors advance_row(const AttentionRow& row, int start, SpanSummary span) {
  constexpr float kLeastExponent = -64;
  const float sink_sum = row.sink > -__builtin_inff() ? 1 : 0;
  const SoftmaxState old = row.begin >= start ? SoftmaxState{row.sink * kLog2E, sink_sum} : *row.state;
  // The side with the larger max keeps a factor of exactly 1.
  const float rise = span.max - old.max;
  const float shrink = vector::quick_exp2<V>(V::max(V::splat(kLeastExponent), -V::abs(V::splat(rise))))[0];
  const float old_factor = rise > 0 ? shrink : 1;
  const float new_factor = rise > 0 ? 1 : shrink;
  const float sum = old.sum * old_factor + span.sum * new_factor;
  *row.state = {rise > 0 ? span.max : old.max, sum};
  const float closing = row.end <= start + kSpanTokens ? 1 / sum : 1;
  return {old_factor * closing, new_factor * closing * span.weight_scale};
}

// In a row's first span, the output holds nothing yet.
template <class V>
[[gnu::always_inline]] inline void add_to_output(float* output, typename V::Floats values, FoldFactors factors,
                                                 bool is_first) {
  const auto added = values * V::splat(factors.new_factor);
  V::store(output, is_first ? added : V::fma(V::load(output), V::splat(factors.old_factor), added));
}

template <class V>
[[gnu::always_inline]] inline float* record_of(const AttentionTask& task, int row, int start) {
  const std::ptrdiff_t span = (start - task.records.begin) / kSpanTokens;
  return task.records.floats + (span * task.row_count + row) * (task.head.head_size + kSpanSummaryFloats);
}

template <class V>
void fold_records(const AttentionTask& task) {
  const int head_size = task.head.head_size;
  for (int start = task.records.begin; start < task.end; start += kSpanTokens) {
    for (int r = 0; r < task.row_count; ++r) {
      const AttentionRow& row = task.rows[r];
      if (row.end <= start || row.begin >= start + kSpanTokens) continue;
      const float* record = record_of<V>(task, r, start);
      SpanSummary summary;
      __builtin_memcpy(&summary, record + head_size, sizeof summary);
      const FoldFactors factors = advance_row<V>(row, start, summary);
      for (int i = 0; i < head_size; i += V::kLanes)
        add_to_output<V>(row.output + i, V::load(record + i), factors, row.begin >= start);
    }
  }
}

}  // namespace tickwise::cpu
