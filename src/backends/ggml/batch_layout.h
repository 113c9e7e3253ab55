#pragma once

#include <compare>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "program/slot_ranges.h"

// A ragged batch, padded to a few shapes so that graphs can be used again. Plain data, without tensors.
namespace tickwise::ggml {

// Rows or queries: exact up to 16, and then at most an eighth more.
int row_bucket(int count);
// Positions: `shortest`, or at most half as many more. With row_bucket's, padding makes attention at most 1.69 times
// as large.
int span_bucket(int positions, int shortest);

// Attention ops that are alike in this share their groups and masks.
struct AttentionKind {
  bool only_logit_rows = false;
  int window = 0;

  auto operator<=>(const AttentionKind&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

struct LayoutRules {
  int max_tokens = 0;
  int max_logit_rows = 0;
  std::set<AttentionKind> attention;
  int shortest_span = 0;
  int group_positions = 0;      // The most that an attention group of several sequences spans in all.
  int recurrent_sequences = 0;  // The most in a recurrent group. 0 where the part has no such layer.
};

// The rows of one segment: consecutive in the slots and in their sequence.
struct Run {
  const Segment* segment = nullptr;
  int first_row = 0;
  int first_position = 0;
  int count = 0;

  int end_position() const { return first_position + count; }
  // The first position that any of the rows attends to.
  int first_seen(int window) const { return window > 0 && first_position >= window ? first_position + 1 - window : 0; }
};

struct RowLayout {
  std::vector<Run> runs;
  int count = 0;
  int padded = 0;  // The rows past `count` hold numbers, which reach no other row.
};

// Sequences that one kernel call attends for, each padded to the same size.
struct AttentionGroup {
  int queries = 0;
  int span = 0;
  std::vector<Run> members;
};

struct AttentionLayout {
  std::vector<AttentionGroup> groups;
  bool in_order = false;  // There is one group, and its queries are the padded rows as they lie.
};

// A recurrent layer takes a sequence from its settled position through the firm tokens, stores the matrices, and goes
// on through the tentative ones. Tokens before the segment's own are replayed from their kept inputs.
struct RecurrentGroup {
  struct Member {
    Run run;
    int settled = 0;

    int firm_end() const { return run.end_position() - run.segment->tentative; }
  };
  int firm = 0;
  int tentative = 0;
  int replayed = 0;  // No member replays more.
  std::vector<Member> members;
};

struct BatchLayout {
  // `batch` outlives this, and has passed ranges.check() if the part is recurrent.
  BatchLayout(const LayoutRules& rules, std::span<const Segment> batch, const SlotRanges& ranges);

  const RowLayout& rows(bool only_logit_rows) const { return only_logit_rows ? logit_rows : all_rows; }
  bool keeps_all_rows() const { return logit_rows.count == all_rows.count && logit_rows.padded == all_rows.padded; }

  RowLayout all_rows;
  RowLayout logit_rows;
  std::map<AttentionKind, AttentionLayout> attention;
  std::vector<RecurrentGroup> recurrent;
  // Everything of the above that a graph may depend on. Batches with equal shapes run the same graphs.
  std::vector<int> shape;
};

}  // namespace tickwise::ggml
