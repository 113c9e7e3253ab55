#include "models/classifier.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace tickwise {
namespace {

// As the file has it, whatever --quantize says.
std::vector<float> row_of(const Matrix& matrix, int row) {
  Matrix one = matrix.slice(row, 1);
  one.type = one.stored_type();
  std::vector<std::byte> bytes(row_bytes(one.type, one.columns()));
  one.read_rows(0, 1, bytes.data());
  std::vector<float> values(one.columns());
  one.decode_row(bytes.data(), values);
  return values;
}

}  // namespace

ScoreHead read_classifier(Weights& weights, const WeightName& output, int width,
                          const std::optional<WeightName>& dense) {
  if (!weights.has_weight(output)) refuse("the model has no classifier, so it cannot rerank");
  if (const std::int64_t labels = weights.rows_of(output, width); labels > 1) {
    refuse("the classifier has {} labels, and a reranker has one", labels);
  }
  ScoreHead head{.weight = weights.vector(output, width)};
  if (weights.has_bias(output)) head.bias = weights.bias(output, 1)[0];
  if (dense) {
    head.dense = weights.table(*dense, width, width);
    head.dense_bias = weights.bias(*dense, width);
  }
  return head;
}

ScoreHead difference_of_rows(const Matrix& matrix, int yes, int no) {
  ScoreHead head{.weight = row_of(matrix, yes)};
  std::ranges::transform(head.weight, row_of(matrix, no), head.weight.begin(), std::minus());
  if (!std::ranges::all_of(head.weight, [](float value) { return std::isfinite(value); })) {
    refuse("tensor {} holds a value that is not finite", quote(matrix.name()));
  }
  return head;
}

}  // namespace tickwise
