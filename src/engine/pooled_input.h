#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/prepared_request.h"
#include "models/score_head.h"
#include "program/batch.h"

namespace tickwise {

// Submission::every_row. Otherwise an input gets one row: an encoder's first, or the last.
bool needs_every_row(Pooling pooling, bool is_encoder);

// Gathers one input's hidden states into its answer. Rows are summed in order of position, however they arrive.
class PooledInput {
 public:
  // `rows` is [segment.logit_rows, width]. Rows that come again after a preemption are skipped.
  // Returns whether the input is complete. Throws Status::Unknown if its answer is not finite.
  bool add(const PreparedBatch& batch, int index, const Segment& segment, std::span<const float> rows,
           const std::optional<ScoreHead>& score_head);

  // An embedding, or a document's logit.
  std::vector<float> take() { return std::move(values_); }

 private:
  void add_row(Pooling pooling, std::span<const float> row);

  std::vector<float> values_;
  int next_position_ = 0;
};

}  // namespace tickwise
