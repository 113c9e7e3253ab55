#pragma once

#include <type_traits>

#include "backends/cpu/kernels/kernels.h"
#include "compute/vector/math.h"

// Loops that do nothing but one thing, to measure how fast the machine can do it.
namespace tickwise::cpu {

// The compiler must assume that this reads the value and changes all of memory.
template <class V, class T>
[[gnu::always_inline]] inline void keep(const T& value) {
  asm volatile("" : : "r"(&value) : "memory");
}

template <class V>
void read_through(const std::byte* memory, std::size_t bytes) {
  auto sum = V::splat(0);
  for (std::size_t line = 0; line + 64 <= bytes; line += 64) {
    __builtin_prefetch(memory + line + kStreamingDistance);
    TICKWISE_EACH(part, 16 / V::kLanes) sum = V::add(sum, V::load_bytes(memory + line + part * sizeof sum));
  }
  keep<V>(sum);
}

// The multiply-adds of a product with this input, on twelve sums, which hides their latency. Returns the operations.
template <class V, InputForm Form>
double multiply_idly(int rounds) {
  constexpr int kProducts = Form == InputForm::F32 ? 1 : Form == InputForm::BF16 ? 2 : 4;
  const auto step = [](auto sum, typename V::Ints a, typename V::Ints b) {
    if constexpr (Form == InputForm::F32) {
      return V::fma(V::as_floats(a), V::as_floats(b), sum);
    } else if constexpr (Form == InputForm::BF16) {
      return V::dot_bf16(sum, a, b);
    } else if constexpr (V::kSumsInHalves) {
      return V::step_in_halves(sum, a, b);
    } else {
      return V::template Dot<4>::step(sum, a, b);
    }
  };
  using Zero = std::conditional_t<kProducts == 4, std::int32_t, float>;
  decltype(V::splat(Zero{})) sums[2][6] = {};
  typename V::Ints operands[8] = {};
  for (int round = 0; round < rounds; ++round) {
    keep<V>(operands);
    TICKWISE_EACH(b, 6)
      TICKWISE_EACH(a, 2) sums[a][b] = step(sums[a][b], operands[a], operands[2 + b]);
  }
  auto total = V::splat(Zero{});
  TICKWISE_EACH(b, 6)
    TICKWISE_EACH(a, 2) total += sums[a][b];
  keep<V>(total);
  return 2.0 * kProducts * V::kLanes * 12 * rounds;
}

}  // namespace tickwise::cpu
