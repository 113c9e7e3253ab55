#pragma once

#include <optional>

#include "models/score_head.h"
#include "models/weights.h"

// Reads a reranker's ScoreHead from its weights.
namespace tickwise {

// Of a matrix with one row, whose bias may be absent. `dense` is the layer before it.
ScoreHead read_classifier(Weights& weights, const WeightName& output, int width,
                          const std::optional<WeightName>& dense = std::nullopt);

// The score is the product with one row less that with another.
ScoreHead difference_of_rows(const Matrix& matrix, int yes, int no);

}  // namespace tickwise
