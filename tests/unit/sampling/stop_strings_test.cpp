#include "text/stop_strings.h"

#include <gtest/gtest.h>

#include <random>

namespace tickwise {
namespace {

using Stops = std::vector<std::string>;

TEST(StopMatcher, HoldsBackWhatMayBecomeAStopString) {
  StopMatcher matcher(Stops{"END", ""});
  EXPECT_EQ(matcher.push("the E"), "the ");
  EXPECT_EQ(matcher.push("N"), "");
  EXPECT_EQ(matcher.push("EN"), "EN");
  EXPECT_FALSE(matcher.stopped());
  EXPECT_EQ(matcher.finish(), "EN");
}

TEST(StopMatcher, DropsTheStopStringAndAllAfterIt) {
  StopMatcher matcher(Stops{"later", "🦜"});
  EXPECT_EQ(matcher.push("a\xF0\x9F"), "a");
  EXPECT_EQ(matcher.push("\xA6\x9C later"), "");
  EXPECT_TRUE(matcher.stopped());
  EXPECT_EQ(matcher.push("more"), "");
  EXPECT_EQ(matcher.finish(), "");
}

TEST(StopMatcher, AgreesWithANaiveSearchHoweverTheTextIsSplit) {
  std::mt19937 random(1);
  const auto letters = [&](std::size_t count) {
    std::string text;
    while (text.size() < count) text += "aab"[random() % 3];
    return text;
  };
  for (int round = 0; round < 3000; ++round) {
    const Stops stops = {letters(2 + random() % 8), letters(3 + random() % 8), letters(6)};
    StopMatcher matcher(stops);
    std::string text;
    std::string released;
    while (!matcher.stopped() && text.size() < 40) {
      const std::string piece = letters(random() % 5);
      text += piece;
      released += matcher.push(piece);
      std::pair first(text.npos, text.npos);  // The end and the start of the match.
      std::size_t undecided = text.size();
      for (const std::string& stop : stops) {
        if (const std::size_t at = text.find(stop); at != text.npos) first = std::min(first, {at + stop.size(), at});
        for (std::size_t at = 0; at < undecided; ++at) {
          if (stop.starts_with(text.substr(at))) undecided = at;
        }
      }
      ASSERT_EQ(matcher.stopped(), first.first != text.npos);
      ASSERT_EQ(released, text.substr(0, matcher.stopped() ? first.second : undecided));
    }
  }
}

}  // namespace
}  // namespace tickwise
