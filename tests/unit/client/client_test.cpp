#include <gmock/gmock.h>

#include <algorithm>

#include "client/event_parser.h"
#include "client/workloads.h"

namespace tickwise::client {
namespace {

TEST(EventParser, GivesTheSameEventsHoweverTheStreamIsCut) {
  const std::string_view stream =
      ": comment\n\ndata: one\n\nevent: x\r\ndata:two\r\ndata:  lines\r\n\r\ndata\r\rdatum: no\n\ndata: unfinished\n";
  for (std::size_t size = 1; size <= stream.size(); ++size) {
    EventParser parser;
    std::vector<std::string> events;
    for (std::size_t start = 0; start < stream.size(); start += size) {
      std::ranges::copy(parser.feed(stream.substr(start, size)), std::back_inserter(events));
    }
    EXPECT_THAT(events, testing::ElementsAre("one", "two\n lines", "")) << size;
  }
}

TEST(Figure, GathersRoundsIntoAMedianASpreadAndAShare) {
  Figures all;
  for (const double sample : {8, 2, 5, 3}) {
    add_round(all, {{"a", "rate", true, {sample}, 16}, {"b", "rate", false, {sample}, 2}});
  }
  ASSERT_EQ(all.size(), 2U);
  EXPECT_EQ(all[0].median(), 4);
  EXPECT_EQ(all[0].spread(), 1.5);
  EXPECT_EQ(all[0].share_of_limit(), 0.25);
  EXPECT_EQ(all[1].share_of_limit(), 0.5);
}

bool regresses(bool higher_is_better, const std::vector<double>& before, const std::vector<double>& after) {
  return compare({{"w", "f", higher_is_better, before}}, {{"w", "f", higher_is_better, after}}).at(0).is_regression();
}

TEST(Compare, ReportsOnlyALossLargerThanTheNoise) {
  EXPECT_TRUE(regresses(true, {99, 100, 101}, {89, 90, 91}));
  EXPECT_FALSE(regresses(false, {99, 100, 101}, {89, 90, 91}));
  EXPECT_TRUE(regresses(false, {89, 90, 91}, {99, 100, 101}));
  EXPECT_FALSE(regresses(true, {80, 100, 120}, {89, 90, 91}));
  EXPECT_FALSE(regresses(true, {100, 100, 100}, {97, 97, 97}));
  EXPECT_FALSE(regresses(true, {100}, {90}));
  EXPECT_TRUE(regresses(true, {100}, {70}));
  EXPECT_TRUE(regresses(true, {1}, {0}));
  EXPECT_FALSE(regresses(true, {0}, {0}));
}

TEST(Roofline, TakesTheSlowerOfArithmeticAndMemory) {
  const Roofline roofline{.bytes_per_second = 10,
                          .operations_per_second = 100,
                          .operations_per_token = 40,
                          .operations_per_sample = 10,
                          .weight_bytes = 20,
                          .kv_bytes_per_token = 1};
  EXPECT_EQ(roofline.prefill_seconds(1), 2);
  EXPECT_EQ(roofline.prefill_seconds(10), 4);
  EXPECT_EQ(roofline.decode_seconds(2, 1, 10), 6);
  EXPECT_EQ(roofline.decode_seconds(2, 8, 10), 8);
}

TEST(Timings, FindsTheWorstGapAfterTheFirstToken) {
  EXPECT_EQ((Timings{{9, 10, 13, 14}}).worst_gap(), 3);
}

TEST(Quantiles, LieBetweenTheNearestValuesAsNumPysDo) {
  EXPECT_DOUBLE_EQ(quantile_of({40, 10, 30, 20, 50}, 0.95), 48);
  EXPECT_EQ(quantile_of({2, 1}, 1), 2);
  EXPECT_EQ(quantile_of({7}, 0.95), 7);
}

TEST(Traffic, KeepsItsRequestsAtAnotherRateAndChangesThemWithTheSeed) {
  const Lengths lengths{{5, 7}, {1, 1000}, 9};
  const std::vector<TimedRequest> slow = requests_of({1, 50, lengths});
  const std::vector<TimedRequest> fast = requests_of({4, 50, lengths});
  for (std::size_t index = 0; index < slow.size(); ++index) {
    EXPECT_DOUBLE_EQ(slow[index].at, 4 * fast[index].at);
    EXPECT_EQ(slow[index].answer_tokens, fast[index].answer_tokens);
  }
  const auto [shortest, longest] = std::ranges::minmax(slow, {}, &TimedRequest::prompt_tokens);
  EXPECT_EQ(shortest.prompt_tokens, 5);
  EXPECT_EQ(longest.prompt_tokens, 7);
  EXPECT_NE(requests_of({1, 50, lengths, 1}).front().at, slow.front().at);
}

TEST(PoissonArrivals, HaveExponentialGapsAtTheRate) {
  std::vector<double> arrivals;
  for (const TimedRequest& request : requests_of({.rate = 4, .requests = 10000})) arrivals.push_back(request.at);
  EXPECT_NEAR(arrivals.back(), 2500, 5);
  int long_gaps = 0;
  for (std::size_t index = 1; index < arrivals.size(); ++index)
    long_gaps += arrivals[index] - arrivals[index - 1] > 0.25;
  EXPECT_NEAR(long_gaps / 10000.0, 0.368, 0.02);
}

}  // namespace
}  // namespace tickwise::client
