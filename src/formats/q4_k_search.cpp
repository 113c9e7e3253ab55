#include "formats/q4_k_search.h"

#include <algorithm>
#include <cmath>

#include "base/float16.h"

namespace tickwise {
namespace {

// Each lane works on a group of its own, so that no sum crosses lanes and any processor's vectors will do.
constexpr int kLanes = 4;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

constexpr int kGroupValues = 32;
constexpr float kTopCode = 15;
constexpr float kTopScale = 63;

// value = scale * code - minimum
struct Grid {
  Lanes scale{};
  Lanes minimum{};
};

struct Groups {
  Lanes values[kGroupValues];
  Lanes weights[kGroupValues];
};

// The nearest whole number from 0 to `highest`. NaN gives 0.
Lanes nearest(Lanes x, float highest) {
  constexpr float kDropsFraction = 0x1p23F;
  x = x > 0 ? x : Lanes{};
  x = x < highest ? x : Lanes{} + highest;
  return (x + kDropsFraction) - kDropsFraction;
}

Lanes inverse_or_zero(Lanes x) {
  return x > 0 ? 1 / x : Lanes{};
}

Lanes code_of(Lanes value, const Grid& grid, Lanes inverse_scale) {
  return nearest((value + grid.minimum) * inverse_scale, kTopCode);
}

// A value's weight is its magnitude plus its group's root mean square: large weights of a model matter more.
Groups load_groups(const float* values) {
  Groups groups{};
  Lanes squares{};
  for (int j = 0; j < kGroupValues; ++j) {
    for (int lane = 0; lane < kLanes; ++lane) groups.values[j][lane] = values[lane * kGroupValues + j];
    squares += groups.values[j] * groups.values[j];
  }
  Lanes typical{};
  for (int lane = 0; lane < kLanes; ++lane) typical[lane] = std::sqrt(squares[lane] / kGroupValues);
  for (int j = 0; j < kGroupValues; ++j) {
    groups.weights[j] = typical + (groups.values[j] < 0 ? -groups.values[j] : groups.values[j]);
  }
  return groups;
}

// Keeps, in each lane, the grid with the least error so far.
struct BestGrid {
  Grid grid;
  Lanes error = Lanes{} + INFINITY;

  void offer(const Grid& candidate, Lanes candidate_error) {
    const auto better = candidate_error < error;
    grid = {better ? candidate.scale : grid.scale, better ? candidate.minimum : grid.minimum};
    error = better ? candidate_error : error;
  }
};

// Spreads each group's range over a little more or less than the 15 steps, and fits a line through the codes
// that each spread gives, by weighted least squares. In the sums, w is a weight, x a value and q a code.
Grid fit_grid(const Groups& groups) {
  Lanes lowest{}, highest = groups.values[0], w{}, wx{};
  for (int j = 0; j < kGroupValues; ++j) {
    lowest = groups.values[j] < lowest ? groups.values[j] : lowest;
    highest = groups.values[j] > highest ? groups.values[j] : highest;
    w += groups.weights[j];
    wx += groups.weights[j] * groups.values[j];
  }
  const Grid plain{(highest - lowest) / kTopCode, -lowest};
  BestGrid best{plain};
  for (const float steps : {14.0F, 14.3F, 14.6F, 14.8F, 15.0F, 15.2F, 15.4F, 15.7F, 16.0F}) {
    const Lanes inverse_scale = steps * inverse_or_zero(highest - lowest);
    Lanes wq{}, wqq{}, wqx{};
    for (int j = 0; j < kGroupValues; ++j) {
      const Lanes code = code_of(groups.values[j], plain, inverse_scale);
      const Lanes weighted = groups.weights[j] * code;
      wq += weighted;
      wqq += weighted * code;
      wqx += weighted * groups.values[j];
    }
    // The format has no negative minimum. Where all codes are alike the line is not determined, and the plain one
    // stays.
    const Lanes determinant = w * wqq - wq * wq;
    Lanes minimum = determinant > 1e-4F * w * wqq ? (wq * wqx - wqq * wx) / determinant : plain.minimum;
    minimum = minimum > 0 ? minimum : Lanes{};
    const Lanes scale = (wqx + minimum * wq) * inverse_or_zero(wqq);
    // Less the sum of w x x, which all candidates share.
    best.offer({scale, minimum}, scale * (scale * wqq - 2 * (wqx + minimum * wq)) + minimum * (minimum * w + 2 * wx));
  }
  return best.grid;
}

Lanes error_of(const Groups& groups, const Grid& grid) {
  const Lanes inverse_scale = inverse_or_zero(grid.scale);
  Lanes error{};
  for (int j = 0; j < kGroupValues; ++j) {
    const Lanes miss = grid.scale * code_of(groups.values[j], grid, inverse_scale) - grid.minimum - groups.values[j];
    error += groups.weights[j] * miss * miss;
  }
  return error;
}

// The 6-bit multiples of `d` and `dmin`: the best of the four pairs around the fitted grid.
Grid round_grid(const Groups& groups, const Grid& fitted, float d, float dmin) {
  const Lanes scale = fitted.scale * inverse_or_zero(Lanes{} + d);
  const Lanes minimum = fitted.minimum * inverse_or_zero(Lanes{} + dmin);
  BestGrid best;
  for (const float scale_side : {-0.5F, 0.5F}) {
    for (const float minimum_side : {-0.5F, 0.5F}) {
      const Grid whole{nearest(scale + scale_side, kTopScale), nearest(minimum + minimum_side, kTopScale)};
      best.offer(whole, error_of(groups, {whole.scale * d, whole.minimum * dmin}));
    }
  }
  return best.grid;
}

// The inverse of scale_and_minimum(), on bytes that start as zero.
void store_group_scale(std::uint8_t* scales, int group, int scale, int minimum) {
  if (group < 4) {
    scales[group] |= scale;
    scales[group + 4] |= minimum;
    return;
  }
  scales[group + 4] = (scale & 15) | (minimum & 15) << 4;
  scales[group - 4] |= (scale >> 4) << 6;
  scales[group] |= (minimum >> 4) << 6;
}

}  // namespace

BlockQ4_K search_q4_k(const float* values) {
  const Groups halves[] = {load_groups(values), load_groups(values + kLanes * kGroupValues)};
  const Grid fitted[] = {fit_grid(halves[0]), fit_grid(halves[1])};
  float top_scale = 0;
  float top_minimum = 0;
  for (int group = 0; group < 2 * kLanes; ++group) {
    top_scale = std::max(top_scale, float{fitted[group / kLanes].scale[group % kLanes]});
    top_minimum = std::max(top_minimum, float{fitted[group / kLanes].minimum[group % kLanes]});
  }
  BlockQ4_K block{.d = to_f16(top_scale / kTopScale), .dmin = to_f16(top_minimum / kTopScale)};
  const float d = from_f16(block.d);
  const float dmin = from_f16(block.dmin);
  for (int half = 0; half < 2; ++half) {
    const Grid whole = round_grid(halves[half], fitted[half], d, dmin);
    for (int lane = 0; lane < kLanes; ++lane) {
      store_group_scale(block.scales, half * kLanes + lane, static_cast<int>(whole.scale[lane]),
                        static_cast<int>(whole.minimum[lane]));
    }
    const Grid grid{whole.scale * d, whole.minimum * dmin};
    const Lanes inverse_scale = inverse_or_zero(grid.scale);
    for (int j = 0; j < kGroupValues; ++j) {
      const Lanes codes = code_of(halves[half].values[j], grid, inverse_scale);
      block.low[64 * half + j] = static_cast<std::uint8_t>(codes[0] + 16 * codes[1]);
      block.low[64 * half + 32 + j] = static_cast<std::uint8_t>(codes[2] + 16 * codes[3]);
    }
  }
  return block;
}

}  // namespace tickwise
