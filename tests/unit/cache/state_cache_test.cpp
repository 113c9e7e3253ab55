#include "cache/state_cache.h"

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "support/errors.h"

namespace tickwise {
namespace {

const PageKey kStateRoot{{1, 2}};

void leave_kept(StateCache& cache, Tokens tokens) {
  StateHold hold;
  cache.reserve(hold);
  StateCache::advance(hold, static_cast<int>(tokens.size()));
  cache.keep(hold, PageTable(kStateRoot), tokens);
  cache.release(hold);
}

TEST(StateCache, FindsTheLongestKeptPrefixAsASearchOfAllWould) {
  std::mt19937 random(1);
  const auto text = [&] {
    std::vector<Token> tokens(1 + random() % 100);
    for (Token& token : tokens) token = random() % 40 == 0 ? 1 : 0;
    return tokens;
  };
  StateCache cache({.pages = 60});
  std::set<std::vector<Token>> kept;
  while (kept.size() < 50) leave_kept(cache, *kept.insert(text()).first);
  EXPECT_EQ(cache.counts().cached, 50);
  for (int round = 0; round < 2000; ++round) {
    const std::vector<Token> tokens = text();
    const int least = static_cast<int>(random() % 40);
    int expected = least;
    for (int length = least + 1; length <= std::ssize(tokens); ++length) {
      if (kept.contains({tokens.begin(), tokens.begin() + length})) expected = length;
    }
    ASSERT_EQ(cache.furthest(PageTable(kStateRoot), tokens, least, Where::Pool), expected);
  }
}

TEST(StateCache, AKeptStateIsCopiedBeforeItIsWrittenOrSavedWhenNoSlotIsLeft) {
  const std::vector<Token> tokens(40, 7);
  for (const int slots : {1, 2}) {
    PrefixIndex snapshots;
    StateCache cache({.pages = slots, .snapshots = &snapshots});
    const PageTable table(kStateRoot);
    leave_kept(cache, tokens);
    StateHold hold;
    cache.attach(hold, table, tokens);
    cache.reserve(hold);
    const std::vector<PageOp> ops = cache.take_ops();
    ASSERT_EQ(ops.size(), 1);
    EXPECT_EQ(ops[0].kind, slots == 1 ? PageOp::Kind::Save : PageOp::Kind::Copy);
    EXPECT_EQ(ops[0].position, 40);
    EXPECT_EQ(hold.slot(), slots - 1);
    EXPECT_EQ(cache.furthest(table, tokens, 0, Where::Pool), slots == 1 ? 0 : 40);
    EXPECT_EQ(cache.furthest(table, tokens, 0, Where::PoolOrStore), 40);
  }
}

TEST(StateCache, TheAuditFindsALostHoldAndAKeptStateThatMovedOn) {
  const std::vector<Token> tokens(10, 7);
  StateCache cache({.pages = 2});
  leave_kept(cache, tokens);
  StateHold hold;
  cache.attach(hold, PageTable(kStateRoot), tokens);
  const std::array<const StateHold*, 1> holds = {&hold};
  cache.audit(holds);
  EXPECT_REFUSED(cache.audit({}), "wrong count of holders");
  StateCache::advance(hold, 11);
  EXPECT_REFUSED(cache.audit(holds), "written while it was kept");
}

TEST(StateCache, AStatesLabelIsNeverTakenForAPages) {
  const std::vector<Token> tokens = {1, 2, 3};
  PrefixIndex index;
  index.insert(make_state_label(kStateRoot, tokens));
  EXPECT_EQ(index.longest(kStateRoot, tokens).length, 0);
  EXPECT_FALSE(index.continues(kStateRoot, {}));
  EXPECT_FALSE(index.covers(make_state_label(kStateRoot, Tokens(tokens).first(2))));
  index.insert(make_label(kStateRoot, Tokens(tokens).first(2)));
  EXPECT_EQ(index.longest(kStateRoot, tokens).length, 2);
  EXPECT_EQ(index.longest_state(kStateRoot, tokens), 3);
  EXPECT_EQ(index.longest_state(kStateRoot, Tokens(tokens).first(2)), -1);
}

}  // namespace
}  // namespace tickwise
