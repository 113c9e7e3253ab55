#include "engine/pooled_input.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace tickwise {
namespace {

// Leaves zeros as they are.
void scale_to_unit_length(std::span<float> vector) {
  double squares = 0;
  for (const float value : vector) squares += static_cast<double>(value) * value;
  const double scale = squares > 0 ? 1 / std::sqrt(squares) : 1;
  for (float& value : vector) value = static_cast<float>(value * scale);
}

}  // namespace

bool needs_every_row(Pooling pooling, bool is_encoder) {
  return pooling == Pooling::Cls ? !is_encoder : pooling != Pooling::Last;
}

void PooledInput::add_row(Pooling pooling, std::span<const float> row) {
  if (values_.empty() || pooling == Pooling::None) {
    values_.insert(values_.end(), row.begin(), row.end());
  } else if (pooling == Pooling::Mean) {
    for (std::size_t i = 0; i < row.size(); ++i) values_[i] += row[i];
  }
}

bool PooledInput::add(const PreparedBatch& batch, int index, const Segment& segment, std::span<const float> rows,
                      const std::optional<ScoreHead>& score_head) {
  const int length = static_cast<int>(batch.inputs[index].tokens.size());
  const std::size_t width = rows.size() / segment.logit_rows;
  const std::size_t kept = score_head ? width : batch.dimensions;
  values_.reserve(batch.pooling == Pooling::None ? length * kept : kept);
  const int first = segment.first_position + segment.first_logit_row();
  for (int row = std::max(0, next_position_ - first); row < segment.logit_rows; ++row) {
    add_row(batch.pooling, rows.subspan(row * width, kept));
  }
  next_position_ = std::max(next_position_, segment.end_position());
  if (segment.end_position() < length) return false;

  if (batch.pooling == Pooling::Mean) {
    for (float& value : values_) value /= static_cast<float>(length);
  }
  if (score_head) values_ = std::vector{score_head->logit(values_)};
  for (std::size_t start = 0; batch.normalize && start < values_.size(); start += kept) {
    scale_to_unit_length(std::span(values_).subspan(start, kept));
  }
  if (!std::ranges::all_of(values_, [](float value) { return std::isfinite(value); })) {
    fail(Status::Unknown, "the model gave values that are not numbers for {}", batch.name_of_input(index));
  }
  return true;
}

}  // namespace tickwise
