#include "models/score_head.h"

#include <cmath>
#include <numeric>

namespace tickwise {
namespace {

double dot(const float* row, std::span<const float> state) {
  return std::inner_product(state.begin(), state.end(), row, 0.0);
}

}  // namespace

float ScoreHead::logit(std::span<const float> state) const {
  if (dense.empty()) return static_cast<float>(bias + dot(weight.data(), state));
  double sum = bias;
  for (std::size_t row = 0; row < weight.size(); ++row) {
    sum += weight[row] * std::tanh(dense_bias[row] + dot(&dense[row * state.size()], state));
  }
  return static_cast<float>(sum);
}

}  // namespace tickwise
