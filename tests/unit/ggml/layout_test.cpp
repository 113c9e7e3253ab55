#include <gtest/gtest.h>

#include <random>
#include <set>

#include "backends/ggml/batch_layout.h"

namespace tickwise::ggml {
namespace {

const LayoutRules kRules = {.max_tokens = 4096,
                            .max_logit_rows = 256,
                            .attention = {{false, 0}, {false, 300}, {true, 0}},
                            .shortest_span = 128,
                            .group_positions = 16384};

TEST(BatchLayout, NoSequenceCostsTwiceItsOwnAttention) {
  const std::vector<Token> tokens(512);
  std::mt19937 random(1);
  const auto up_to_bits = [&](int bits) { return static_cast<int>(random() % (2 << random() % bits)); };
  for (int trial = 0; trial < 300; ++trial) {
    Batch batch(1 + random() % 8);
    for (Segment& segment : batch) {
      segment = {std::span(tokens).first(1 + up_to_bits(9)), up_to_bits(17)};
      segment.logit_rows = std::min<int>(up_to_bits(5), segment.tokens.size());
    }
    const BatchLayout layout(kRules, batch, SlotRanges({}));
    ASSERT_LE(8 * layout.all_rows.padded, 9 * layout.all_rows.count);
    for (const auto& [kind, attention] : layout.attention) {
      std::multiset<const Segment*> attended;
      for (const AttentionGroup& group : attention.groups) {
        ASSERT_LE(group.span * std::ssize(group.members), std::max(group.span, kRules.group_positions));
        for (const ggml::Run& run : group.members) {
          const int own =
              kind.window > 0 ? std::min(run.end_position(), kind.window + run.count - 1) : run.end_position();
          ASSERT_GE(group.queries, run.count);
          ASSERT_GE(group.span, own);
          ASSERT_LE(1.0 * group.queries * group.span, 1.69 * run.count * std::max(own, kRules.shortest_span));
          attended.insert(run.segment);
        }
      }
      for (const Segment& segment : batch)
        ASSERT_EQ(attended.count(&segment), !kind.only_logit_rows || segment.logit_rows > 0);
    }
  }
}

TEST(BatchLayout, DecodingMeetsTwoShapesForEachDoubling) {
  const Token token = 0;
  std::set<std::vector<int>> shapes;
  for (int position = 1024; position < 8192; ++position) {
    const Segment segment{{&token, 1}, position, 1};
    shapes.insert(BatchLayout(kRules, {&segment, 1}, SlotRanges({})).shape);
  }
  EXPECT_EQ(shapes.size(), 6);
}

}  // namespace
}  // namespace tickwise::ggml
