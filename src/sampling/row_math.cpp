#include "sampling/row_math.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "base/error.h"

namespace tickwise {
namespace {

// 128 bits, which every x86-64 and Arm processor has.
using Floats = float __attribute__((vector_size(16)));
constexpr std::size_t kLanes = 4;
// Four vectors at a time hide the latency of an addition or a comparison.
constexpr std::size_t kGroup = 4 * kLanes;
// A search skips this many values at once when their largest is too small.
constexpr std::size_t kSearchBlock = 64;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLargest = std::numeric_limits<float>::max();

Floats load(const float* values) {
  Floats result;
  std::memcpy(&result, values, sizeof result);
  return result;
}

// Combines all values, starting from `neutral`. `combine` takes both floats and vectors.
template <class Combine>
float reduce(std::span<const float> values, float neutral, const Combine& combine) {
  Floats a = Floats{} + neutral;
  Floats b = a;
  Floats c = a;
  Floats d = a;
  std::size_t i = 0;
  for (; i + kGroup <= values.size(); i += kGroup) {
    a = combine(a, load(&values[i]));
    b = combine(b, load(&values[i + kLanes]));
    c = combine(c, load(&values[i + 2 * kLanes]));
    d = combine(d, load(&values[i + 3 * kLanes]));
  }
  const Floats all = combine(combine(a, b), combine(c, d));
  float result = combine(combine(all[0], all[1]), combine(all[2], all[3]));
  for (; i < values.size(); ++i) result = combine(result, values[i]);
  return result;
}

// Passes over a NaN.
float largest_of(std::span<const float> values) {
  return reduce(values, -kInfinity, [](auto largest, auto value) { return value > largest ? value : largest; });
}

// Calls `visit` for each value above `bar`, which `visit` may raise.
template <class Visitor>
void for_each_above(std::span<const float> values, const float& bar, const Visitor& visit) {
  for (std::size_t begin = 0; begin < values.size(); begin += kSearchBlock) {
    const std::span<const float> block = part_of(values, begin, kSearchBlock);
    if (largest_of(block) <= bar) continue;
    for (std::size_t i = 0; i < block.size(); ++i) {
      if (block[i] > bar) visit(Candidate{static_cast<Token>(begin + i), block[i]});
    }
  }
}

// e to the power of min(x, 0), to a few units in the last place. 0 for a NaN, and where it would be subnormal.
// It has no branch, so that a loop over it is vectorised.
[[gnu::always_inline]] inline float exp_of(float x) {
  using Bits = std::uint32_t;
  const Bits in_range = -static_cast<Bits>(x > -87.0F);
  // Also zeroes what is out of range: subnormal intermediates would be slow.
  x = std::bit_cast<float>(std::bit_cast<Bits>(x) & in_range & -static_cast<Bits>(x < 0.0F));
  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
  constexpr float kRounder = 0x1.8p23F;
  const float shifted = x * 1.44269504F + kRounder;
  const float n = shifted - kRounder;
  // The first part of ln 2 has few enough bits for its product to be exact.
  const float r = (x - n * 0.693359375F) + n * 2.12194440e-4F;
  const float r2 = r * r;
  const float high = (r * (1.0F / 120) + 1.0F / 24) + r2 * (1.0F / 720);
  const float series = (r + 1.0F) + r2 * ((r * (1.0F / 6) + 0.5F) + r2 * high);
  return std::bit_cast<float>((std::bit_cast<Bits>(series) + (std::bit_cast<Bits>(shifted) << 23)) & in_range);
}

// GCC's -O2 vectorises only a loop of a known length whose arrays cannot overlap.
[[gnu::always_inline]] inline void exponentiate_in_place(std::span<float> values, float peak, float scale) {
  std::size_t done = 0;
  for (; done + kGroup <= values.size(); done += kGroup) {
    float* group = &values[done];
    for (std::size_t i = 0; i < kGroup; ++i) group[i] = exp_of((group[i] - peak) * scale);
  }
  for (float& value : values.subspan(done)) value = exp_of((value - peak) * scale);
}

// This is most of a draw's time, so it gets the widest vectors. The bits are the same with each.
#if defined(__x86_64__)
[[gnu::target("avx2")]] void exponentiate_avx2(std::span<float> values, float peak, float scale) {
  exponentiate_in_place(values, peak, scale);
}
[[gnu::target("avx512f")]] void exponentiate_avx512(std::span<float> values, float peak, float scale) {
  exponentiate_in_place(values, peak, scale);
}
#endif

}  // namespace

Candidate find_peak(std::span<const float> logits) {
  Candidate peak{0, -kInfinity};
  for_each_above(logits, peak.score, [&](Candidate higher) { peak = higher; });
  if (peak.score == -kInfinity) fail(Status::Unknown, "no token can be chosen: every logit is NaN or minus infinity");
  return {peak.token, std::min(peak.score, kLargest)};
}

void find_best(std::span<const float> logits, std::size_t count, std::vector<Candidate>& best) {
  best.clear();
  if (count == 0) return;
  float bar = -kInfinity;
  const auto trim = [&] {
    std::ranges::nth_element(best, best.begin() + count - 1, kRanksBefore);
    best.resize(count);
    bar = best.back().score;
  };
  for_each_above(logits, bar, [&](Candidate candidate) {
    best.push_back(candidate);
    if (best.size() == 2 * count) trim();
  });
  if (best.size() > count) trim();
}

void find_at_least(std::span<const float> values, float floor, std::vector<Candidate>& found) {
  found.clear();
  for_each_above(values, std::nextafter(floor, -kInfinity), [&](Candidate candidate) { found.push_back(candidate); });
}

void exponentiate(std::span<float> values, float peak, float scale) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return exponentiate_avx512(values, peak, scale);
  if (__builtin_cpu_supports("avx2")) return exponentiate_avx2(values, peak, scale);
#endif
  exponentiate_in_place(values, peak, scale);
}

double sum_of(std::span<const float> values) {
  double sum = 0;
  for (std::size_t begin = 0; begin < values.size(); begin += kSumBlock) {
    sum += reduce(part_of(values, begin, kSumBlock), 0, [](auto a, auto b) { return a + b; });
  }
  return sum;
}

}  // namespace tickwise
