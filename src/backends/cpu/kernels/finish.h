#pragma once

#include "backends/cpu/kernels/activations.h"
#include "backends/cpu/kernels/kernels.h"

// The last step of a matrix product: the bias, and what Combine asks for.
namespace tickwise::cpu {

// The outputs' rows lie far apart, so the processor does not foresee them.
template <class V>
[[gnu::always_inline]] inline void prefetch_outputs(const ProductTask& task, int first_row, int first_token,
                                                    int tokens) {
  for (int t = first_token; t < first_token + tokens; ++t)
    TICKWISE_EACH(line, kStripRows / 16)
      __builtin_prefetch(task.output + t * task.output_stride + first_row + 16 * line, 1);
}

// `bias` may be null. It and each row of `output` hold a whole strip.
template <class V>
[[gnu::noinline]] void finish_whole_strip(const ProductTask& task, const float* bias, int tokens,
                                          const float (*products)[kStripRows], float* output) {
  const std::size_t stride = task.output_stride;
  const auto store_each = [&](auto combine) {
    for (int t = 0; t < tokens; ++t) {
      for (int row = 0; row < kStripRows; row += V::kLanes) {
        auto value = V::load(products[t] + row);
        if (bias != nullptr) value += V::load(bias + row);
        float* at = output + t * stride + row;
        V::store(at, combine(value, at));
      }
    }
  };
  switch (task.combine) {
    case Combine::Replace:
      return store_each([](auto value, const float* /*old*/) { return value; });
    case Combine::Add:
      return store_each([](auto value, const float* old) { return value + V::load(old); });
    case Combine::Activate:
      return store_each(
          [&](auto value, const float* /*old*/) { return activate<V>(task.activation, value, V::splat(1.0F)); });
    case Combine::Gate:
      return store_each(
          [&](auto value, const float* old) { return activate<V>(task.activation, value, V::load(old)); });
    case Combine::Softcap:
      return store_each([cap = task.softcap](auto value, const float* /*old*/) { return softcap<V>(value, cap); });
  }
}

// A matrix's last strip may be short. It goes through padded copies, and so through the same arithmetic.
template <class V>
[[gnu::noinline]] void finish_short_strip(const ProductTask& task, const float* bias, int rows, int tokens,
                                          const float (*products)[kStripRows], float* output) {
  float padded_bias[kStripRows] = {};
  if (bias != nullptr) __builtin_memcpy(padded_bias, bias, rows * sizeof(float));
  for (int t = 0; t < tokens; ++t, output += task.output_stride) {
    float padded[kStripRows] = {};
    __builtin_memcpy(padded, output, rows * sizeof(float));
    finish_whole_strip<V>(task, bias != nullptr ? padded_bias : nullptr, 1, products + t, padded);
    __builtin_memcpy(output, padded, rows * sizeof(float));
  }
}

template <class V>
[[gnu::always_inline]] inline void finish_strip(const ProductTask& task, int first_row, int first_token, int tokens,
                                                const float (*products)[kStripRows]) {
  const float* bias = task.bias != nullptr ? task.bias + first_row : nullptr;
  float* output = task.output + first_token * task.output_stride + first_row;
  if (task.rows - first_row >= kStripRows) return finish_whole_strip<V>(task, bias, tokens, products, output);
  finish_short_strip<V>(task, bias, task.rows - first_row, tokens, products, output);
}

}  // namespace tickwise::cpu
