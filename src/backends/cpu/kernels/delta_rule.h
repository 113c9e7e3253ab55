#pragma once

#include "backends/cpu/kernels/activations.h"
#include "backends/cpu/kernels/kernels.h"

// A recurrent layer's kernels. A lane is a value column, and columns never meet, so their bits do not depend on how
// they are shared among threads.
namespace tickwise::cpu {

template <class V>
void convolve(const ConvolutionTask& given) {
  // A copy, or each store would make the compiler load the fields again.
  const ConvolutionTask task = given;
  constexpr int kTokensAhead = 4;  // Rows lie too far apart for the processor to see that they are next.
  for (int token = 0; token < task.tokens; ++token) {
    const float* const* rows = task.inputs + token;
    const float* upcoming = rows[task.taps - 1 + (token + kTokensAhead < task.tokens ? kTokensAhead : 0)];
    float* output = task.output + token * task.output_stride;
    auto squares = V::splat(0.0F);
    for (int i = 0; i < task.channels; i += V::kLanes) {
      const int channel = task.first_channel + i;
      __builtin_prefetch(upcoming + channel);
      auto sum = V::splat(0.0F);
      for (int tap = 0; tap < task.taps; ++tap)
        sum = V::fma(V::load(task.weights + tap * task.weight_stride + channel), V::load(rows[tap] + channel), sum);
      const auto value = times_sigmoid<V>(sum, sum);
      V::store(output + i, value);
      squares = V::fma(value, value, squares);
    }
    if (task.length == 0) continue;
    const float factor = task.length / __builtin_sqrtf(V::sum_lanes(squares) + task.epsilon);
    for (int i = 0; i < task.channels; i += V::kLanes) V::store(output + i, V::load(output + i) * factor);
  }
}

// Takes all of the tokens into a strip of `Vectors` vectors of columns, which stays in the first-level cache.
// One pass over the strip decays it, adds a token, reads that token's output and recalls the next token's key.
template <class V, int Vectors>
[[gnu::noinline]] void update_strip(const DeltaTask& task, int column) {
  using Floats = typename V::Floats;
  constexpr int kWidth = Vectors * V::kLanes;
  const std::ptrdiff_t rows = task.key_size;
  const float* from = task.from + column * rows;
  float* to = task.to + column * rows;
  // With one token, a strip comes from memory and goes back. Each of the two passes fetches half of the next.
  const float* upcoming = from + rows * kWidth;

  Floats recalled[Vectors];
  TICKWISE_EACH(v, Vectors) recalled[v] = V::splat(0.0F);
  for (std::ptrdiff_t row = 0; row < rows; ++row, upcoming += kWidth / 2) {
    __builtin_prefetch(upcoming);
    const Floats key = V::splat(task.tokens[0].key[row]);
    TICKWISE_EACH(v, Vectors) recalled[v] = V::fma(key, V::load(from + row * kWidth + v * V::kLanes), recalled[v]);
  }

  for (int index = 0; index < task.token_count; ++index, from = to) {
    const DeltaToken& token = task.tokens[index];
    const float* next_key = task.tokens[index + 1 < task.token_count ? index + 1 : index].key;
    const std::ptrdiff_t advance = index == 0 ? kWidth / 2 : 0;
    const Floats retention = V::splat(token.retention);
    Floats change[Vectors];
    Floats output[Vectors];
    TICKWISE_EACH(v, Vectors) {
      change[v] = V::fma(recalled[v], -retention, V::load(token.value + column + v * V::kLanes)) * token.strength;
      recalled[v] = output[v] = V::splat(0.0F);
    }
    for (std::ptrdiff_t row = 0; row < rows; ++row, upcoming += advance) {
      __builtin_prefetch(upcoming);
      const Floats key = V::splat(token.key[row]);
      const Floats query = V::splat(token.query[row]);
      const Floats next = V::splat(next_key[row]);
      TICKWISE_EACH(v, Vectors) {
        const Floats state = V::fma(key, change[v], V::load(from + row * kWidth + v * V::kLanes) * retention);
        V::store(to + row * kWidth + v * V::kLanes, state);
        output[v] = V::fma(query, state, output[v]);
        recalled[v] = V::fma(next, state, recalled[v]);
      }
    }
    if (token.output == nullptr) continue;
    TICKWISE_EACH(v, Vectors) V::store(token.output + column + v * V::kLanes, output[v]);
  }
}

template <class V>
void delta_rule(const DeltaTask& task) {
  // Enough sums in flight to hide their latency, and few enough to leave registers for the rest.
  constexpr int kVectors = V::kLanes == 4 ? 4 : 2;
  static_assert(kDeltaColumns % (kVectors * V::kLanes) == 0);
  int column = 0;
  for (; column + kVectors * V::kLanes <= task.columns; column += kVectors * V::kLanes)
    update_strip<V, kVectors>(task, column);
  if (column < task.columns) update_strip<V, 1>(task, column);
}

template <class V, bool Silu>
void apply_gate(const float* input, const float* gates, int count, bool accumulate, float* output) {
  for (int i = 0; i < count; i += V::kLanes) {
    const auto gate = V::load(gates + i);
    const auto value = times_sigmoid<V>(Silu ? V::load(input + i) * gate : V::load(input + i), gate);
    V::store(output + i, accumulate ? value + V::load(output + i) : value);
  }
}

}  // namespace tickwise::cpu
