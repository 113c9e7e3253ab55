#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "compute/vector/math.h"

// An encoder's attention, in floats and straight from the slots. A query goes through the same operations in any tile.
namespace tickwise::cpu {

// sums[r][v] = the sum over i of factors[r][i] times vector v of the row at `rows + i * stride`.
template <class V, int Rows, int Vectors>
[[gnu::always_inline]] inline void weigh_rows(const float* const (&factors)[Rows], const float* rows,
                                              std::size_t stride, int count,
                                              typename V::Floats (&sums)[Rows][Vectors]) {
  TICKWISE_EACH(r, Rows)
    TICKWISE_EACH(v, Vectors) sums[r][v] = V::splat(0.0F);
  for (std::ptrdiff_t i = 0; i < count; ++i, rows += stride) {
    typename V::Floats row[Vectors];
    TICKWISE_EACH(v, Vectors) row[v] = V::load(rows + v * V::kLanes);
    TICKWISE_EACH(r, Rows) {
      const auto factor = V::splat(factors[r][i]);
      TICKWISE_EACH(v, Vectors) sums[r][v] = V::fma(factor, row[v], sums[r][v]);
    }
  }
}

// Turns scores into unnormalised weights, and returns their sum. `scores` has room to the end of its last vector.
template <class V>
[[gnu::always_inline]] inline float exponentiate(float* scores, int count) {
  for (int i = count; i % V::kLanes != 0; ++i) scores[i] = -__builtin_inff();
  auto most = V::splat(-__builtin_inff());
  for (int i = 0; i < count; i += V::kLanes) most = V::max(most, V::load(scores + i));
  const float largest = V::max_lane(most);
  auto sum = V::splat(0.0F);
  for (int i = 0; i < count; i += V::kLanes) {
    const auto exponent = V::load(scores + i) - largest;
    // A smaller weight changes no sum, and its products could be slow subnormals.
    const auto weight = V::if_less(exponent, V::splat(-30.0F), V::splat(0.0F), vector::exp<V>(exponent));
    V::store(scores + i, weight);
    sum += weight;
  }
  return V::sum_lanes(sum);
}

template <class V>
class BidirectionalHead {
 public:
  explicit BidirectionalHead(const BidirectionalTask& task)
      : task_(task),
        padded_((task.tokens + kBlock - 1) / kBlock * kBlock),
        keys_(task.scratch),
        scores_(keys_ + padded_ * task.head_size) {
    for (int token = 0; token < padded_; ++token) {
      const float* key = task.keys + (token < task.tokens ? token : 0) * task.stride;
      float* column = keys_ + token / kBlock * kBlock * task.head_size + token % kBlock;
      for (int i = 0; i < task.head_size; ++i) column[i * kBlock] = key[i];
    }
  }

  // `count` queries from `first` on. Rows past those repeat the last one.
  template <int Rows>
  [[gnu::noinline]] void attend(int first, int count) const {
    const int size = task_.head_size;
    const float* queries[Rows];
    const float* weights[Rows];
    TICKWISE_EACH(r, Rows) {
      const int row = r < count ? r : count - 1;
      queries[r] = task_.queries + (first + row) * task_.stride;
      weights[r] = scores_ + row * padded_;
    }
    for (int token = 0; token < padded_; token += kBlock) {
      typename V::Floats sums[Rows][2];
      weigh_rows<V>(queries, keys_ + token * size, kBlock, size, sums);
      TICKWISE_EACH(r, Rows)
        TICKWISE_EACH(v, 2) V::store(scores_ + r * padded_ + token + v * V::kLanes, sums[r][v] * task_.scale);
    }
    float factors[Rows] = {};
    for (int r = 0; r < count; ++r) factors[r] = 1 / exponentiate<V>(scores_ + r * padded_, task_.tokens);
    int dimension = 0;
    for (; dimension + kBlock <= size; dimension += kBlock) mix<Rows, 2>(weights, factors, first, count, dimension);
    if (dimension < size) mix<Rows, 1>(weights, factors, first, count, dimension);
  }

 private:
  static constexpr int kBlock = 2 * V::kLanes;
  static_assert(kBidirectionalPadding % kBlock == 0 && vector::kLargestTile<V> <= kBidirectionalTile);

  template <int Rows, int Vectors>
  [[gnu::always_inline]] void mix(const float* const (&weights)[Rows], const float* factors, int first, int count,
                                  int dimension) const {
    typename V::Floats sums[Rows][Vectors];
    weigh_rows<V>(weights, task_.values + dimension, task_.stride, task_.tokens, sums);
    TICKWISE_EACH(r, Rows) {
      if (r >= count) break;
      float* output = task_.output + (first + r) * task_.stride + dimension;
      TICKWISE_EACH(v, Vectors) V::store(output + v * V::kLanes, sums[r][v] * factors[r]);
    }
  }

  const BidirectionalTask task_;
  const int padded_;
  float* const keys_;    // [blocks][head_size][kBlock], so that a lane is a token.
  float* const scores_;  // [rows of a tile][padded_]
};

template <class V>
void attend_bidirectionally(const BidirectionalTask& task) {
  constexpr int kTile = vector::kLargestTile<V>;
  const BidirectionalHead<V> head(task);
  for (int first = task.first_query; first < task.end_query; first += kTile) {
    const int left = task.end_query - first;
    if (left <= kTile / 2) {
      head.template attend<kTile / 2>(first, left);
    } else {
      head.template attend<kTile>(first, left < kTile ? left : kTile);
    }
  }
}

}  // namespace tickwise::cpu
