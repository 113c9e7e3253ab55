#include <gmock/gmock.h>

#include <numeric>
#include <random>
#include <set>

#include "cache/page_cache.h"
#include "support/errors.h"

namespace tickwise {
namespace {

using testing::ElementsAre;

const PageKey kRoot{{1, 2}};

std::vector<Token> counting(Token first, int count) {
  std::vector<Token> tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

std::vector<PageId> pages_of(const PageTable& table) {
  return {table.pages().begin(), table.pages().end()};
}

PageTable compute(PageCache& cache, Tokens tokens) {
  PageTable table(kRoot);
  const int count = static_cast<int>(tokens.size());
  EXPECT_EQ(cache.reserve(table, count), count);
  cache.advance(table, tokens, count);
  return table;
}

void leave_cached(PageCache& cache, Tokens tokens) {
  PageTable table = compute(cache, tokens);
  cache.release(table, tokens);
}

int hit(PageCache& cache, Tokens tokens) {
  PageTable table(kRoot);
  cache.attach(table, tokens);
  const int length = table.computed();
  cache.release(table, tokens);
  return length;
}

// Keys are on disk, so they must not change. The digest is from Python's hashlib.
TEST(EvictionLog, RemembersTheNewestLabelsUnderTheirOwnParents) {
  EvictionLog log(2);
  for (const Token first : {100, 200, 300}) log.add(make_label(kRoot, counting(first, 10)));
  EXPECT_EQ(log.longest(kRoot, counting(100, 20)), 0);
  EXPECT_EQ(log.longest(kRoot, counting(200, 20)), 10);
  EXPECT_EQ(log.longest(PageKey{{1, 3}}, counting(200, 20)), 0);
  EXPECT_TRUE(log.continues(kRoot, counting(300, 9)));
  EXPECT_FALSE(log.continues(kRoot, counting(300, 10)));
  EXPECT_FALSE(log.continues(PageKey{{1, 3}}, {}));
}

TEST(PageKey, IsACutSha256OfTheParentAndTheTokens) {
  EXPECT_EQ(next_key(kRoot, counting(5, 3)), (PageKey{{0x03b110279aa5169f, 0xfa6d1d63b8990be9}}));
}

TEST(PageKey, EveryPartOfTheScopeCounts) {
  const std::array keys = {root_key("m", "g", "s"), root_key("n", "g", "s"), root_key("m", "h", "s"),
                           root_key("m", "g", "t"), root_key("m", "gs", ""), root_key("mg", "", "s")};
  EXPECT_EQ(std::set(keys.begin(), keys.end()).size(), keys.size());
}

TEST(PrefixIndex, FindsTheLongestMatchAsASearchOfAllEntriesDoes) {
  std::mt19937 random(1);
  const auto any_label = [&] {
    std::vector<Token> tokens(1 + random() % 7);
    for (Token& token : tokens) token = static_cast<Token>(random() % 3);
    return make_label({{random() % 3, 0}}, tokens);
  };
  PrefixIndex index;
  std::vector<PageLabel> all;
  for (int round = 0; round < 1500; ++round) {
    const PageLabel label = any_label();
    std::ptrdiff_t longest = 0;
    for (const PageLabel& entry : all) {
      if (entry.parent != label.parent) continue;
      longest = std::max(longest, std::ranges::mismatch(label.tokens(), entry.tokens()).in1 - label.tokens().begin());
    }
    ASSERT_EQ(index.longest(label.parent, label.tokens()).length, longest);
    if (round % 2 == 0) {
      index.insert(label);
      all.push_back(label);
    } else {
      index.erase(label);
      std::erase(all, label);
    }
  }
}

TEST(PrefixIndex, AnEqualKeyWithOtherTokensIsNoHit) {
  const PageLabel sought = make_label(kRoot, counting(0, kPageTokens));
  PageLabel colliding = make_label(kRoot, counting(100, kPageTokens));
  colliding.key = sought.key;
  PrefixIndex index;
  index.insert(colliding);
  EXPECT_EQ(index.longest(kRoot, sought.tokens()).length, 0);
}

TEST(PagePool, ReusesThePageFreedLastBeforeTouchingANewOne) {
  PagePool pool(1000);
  for (PageId page = 0; page < 3; ++page) EXPECT_EQ(pool.take_free(), page);
  pool.release(0, false);
  pool.release(2, false);
  EXPECT_EQ(pool.take_free(), 2);
  EXPECT_EQ(pool.take_free(), 0);
  EXPECT_EQ(pool.take_free(), 3);
}

TEST(PageCache, EvictsTheLeastRecentlyUsedTextFromItsEnd) {
  PageCache cache({.pages = 6});
  leave_cached(cache, counting(0, 96));
  leave_cached(cache, counting(1000, 96));
  EXPECT_EQ(hit(cache, counting(0, 96)), 96);
  leave_cached(cache, counting(2000, 64));
  EXPECT_EQ(hit(cache, counting(1000, 96)), 32);
  EXPECT_EQ(hit(cache, counting(0, 96)), 96);
  cache.audit({});
}

TEST(PageCache, GoingOnInsideACachedPageCopiesIt) {
  PageCache cache({.pages = 3});
  leave_cached(cache, counting(0, 64));
  PageTable table(kRoot);
  cache.attach(table, counting(0, 40));
  EXPECT_EQ(cache.reserve(table, 50), 50);
  EXPECT_THAT(pages_of(table), ElementsAre(0, 2));
  const std::vector<PageOp> ops = cache.take_ops();
  ASSERT_EQ(ops.size(), 1);
  EXPECT_EQ(std::tuple(ops[0].kind, ops[0].source, ops[0].page), std::tuple(PageOp::Kind::Copy, 1, 2));
  EXPECT_REFUSED(cache.settle(ops[0], PageOpStatus::Failed), "was not copied");
  EXPECT_EQ(hit(cache, counting(0, 64)), 64);
}

TEST(PageCache, WithNoPageToCopyToItSavesThePageAndTakesItOver) {
  PrefixIndex snapshots;
  PageCache cache({.pages = 2, .snapshots = &snapshots});
  leave_cached(cache, counting(0, 64));
  PageTable table(kRoot);
  cache.attach(table, counting(0, 40));
  EXPECT_EQ(cache.reserve(table, 64), 64);
  EXPECT_THAT(pages_of(table), ElementsAre(0, 1));
  EXPECT_EQ(cache.take_ops().at(0).kind, PageOp::Kind::Save);
  EXPECT_EQ(hit(cache, counting(0, 64)), 32);
}

TEST(PageCache, KeepsOneCopyOfWhatTwoSequencesComputed) {
  PageCache cache({.pages = 10});
  const PageTable first = compute(cache, counting(0, 64));
  const PageTable second = compute(cache, counting(0, 64));
  EXPECT_EQ(pages_of(first), pages_of(second));
  EXPECT_EQ(cache.counts().free, 8);
}

TEST(PageCache, ALongerTailReplacesAShorterOne) {
  PageCache cache({.pages = 10});
  for (const int length : {5, 20, 10}) leave_cached(cache, counting(0, length));
  EXPECT_EQ(cache.counts().cached, 1);
  EXPECT_EQ(hit(cache, counting(0, 30)), 20);
}

TEST(PageCache, TheAuditNoticesAPageThatNobodyHolds) {
  PageCache cache({.pages = 4});
  const PageTable table = compute(cache, counting(0, 40));
  cache.audit(std::array{&table});
  EXPECT_REFUSED(cache.audit({}), "page 0 has a wrong count of holders");
}

}  // namespace
}  // namespace tickwise
