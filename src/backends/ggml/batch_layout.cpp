#include "backends/ggml/batch_layout.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/memory.h"

namespace tickwise::ggml {
namespace {

int with_leading_bits(int value, int bits) {
  const int dropped = std::max(0, static_cast<int>(std::bit_width<unsigned>(value)) - bits);
  return static_cast<int>(round_up(value, std::size_t{1} << dropped));
}

RowLayout lay_rows(std::span<const Segment> batch, bool only_logit_rows, int most) {
  RowLayout rows;
  for (const Segment& segment : batch) {
    if (!only_logit_rows) {
      rows.runs.push_back({&segment, rows.count, segment.first_position, static_cast<int>(segment.tokens.size())});
    } else if (segment.logit_rows > 0) {
      rows.runs.push_back(
          {&segment, rows.count, segment.first_position + segment.first_logit_row(), segment.logit_rows});
    } else {
      continue;
    }
    rows.count += rows.runs.back().count;
  }
  rows.padded = std::min(row_bucket(rows.count), most);
  return rows;
}

AttentionLayout lay_attention(const LayoutRules& rules, const RowLayout& rows, int window) {
  std::map<std::pair<int, int>, std::vector<Run>> buckets;
  for (const Run& run : rows.runs) {
    const int span = span_bucket(run.end_position() - run.first_seen(window), rules.shortest_span);
    buckets[{std::min(row_bucket(run.count), rows.padded), span}].push_back(run);
  }
  AttentionLayout layout;
  for (const auto& [bucket, runs] : buckets) {
    const std::size_t most = std::max(1, rules.group_positions / bucket.second);
    for (std::size_t index = 0; index < runs.size(); ++index) {
      if (index % most == 0) layout.groups.push_back({bucket.first, bucket.second});
      layout.groups.back().members.push_back(runs[index]);
    }
  }
  if (layout.groups.size() == 1) {
    const AttentionGroup& only = layout.groups.front();
    const int last = static_cast<int>(only.members.size()) - 1;
    layout.in_order = only.members.back().first_row == last * only.queries && (last + 1) * only.queries == rows.padded;
  }
  return layout;
}

std::vector<RecurrentGroup> lay_recurrent(const LayoutRules& rules, const RowLayout& rows, const SlotRanges& ranges) {
  std::map<std::pair<int, int>, std::vector<RecurrentGroup::Member>> buckets;
  for (const Run& run : rows.runs) {
    const RecurrentGroup::Member member{run, ranges.settled(*run.segment)};
    buckets[{row_bucket(member.firm_end() - member.settled), row_bucket(run.segment->tentative)}].push_back(member);
  }
  std::vector<RecurrentGroup> groups;
  for (const auto& [bucket, members] : buckets) {
    for (std::size_t index = 0; index < members.size(); ++index) {
      if (index % rules.recurrent_sequences == 0) groups.push_back({bucket.first, bucket.second});
      RecurrentGroup& group = groups.back();
      group.members.push_back(members[index]);
      group.replayed = std::max(group.replayed, members[index].run.first_position - members[index].settled);
    }
  }
  return groups;
}

}  // namespace

int row_bucket(int count) {
  return with_leading_bits(count, 4);
}

int span_bucket(int positions, int shortest) {
  return std::max(shortest, with_leading_bits(positions, 2));
}

BatchLayout::BatchLayout(const LayoutRules& rules, std::span<const Segment> batch, const SlotRanges& ranges)
    : all_rows(lay_rows(batch, false, rules.max_tokens)), logit_rows(lay_rows(batch, true, rules.max_logit_rows)) {
  shape = {all_rows.padded, logit_rows.padded, keeps_all_rows()};
  for (const AttentionKind& kind : rules.attention) {
    const AttentionLayout& layout = attention[kind] = lay_attention(rules, rows(kind.only_logit_rows), kind.window);
    shape.insert(shape.end(), {layout.in_order, static_cast<int>(layout.groups.size())});
    for (const AttentionGroup& group : layout.groups)
      shape.insert(shape.end(), {group.queries, group.span, static_cast<int>(group.members.size())});
  }
  if (rules.recurrent_sequences > 0) recurrent = lay_recurrent(rules, all_rows, ranges);
  for (const RecurrentGroup& group : recurrent)
    shape.insert(shape.end(), {group.firm, group.tentative, group.replayed, static_cast<int>(group.members.size())});
}

}  // namespace tickwise::ggml
