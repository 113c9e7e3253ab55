#pragma once

#include <span>
#include <vector>

namespace tickwise {

// Turns a reranker's pooled hidden state into a logit. It runs once for each document, so it is no op of the Program.
struct ScoreHead {
  std::vector<float> dense;  // Empty, or [width, width]: the state first becomes tanh(dense * state + dense_bias).
  std::vector<float> dense_bias;
  std::vector<float> weight;  // [width]
  float bias = 0;

  // Its sigmoid is the probability that the document is relevant.
  float logit(std::span<const float> state) const;
};

}  // namespace tickwise
