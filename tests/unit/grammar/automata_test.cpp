#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <pcre2.h>

#include <random>

#include "compiled.h"
#include "grammar/numbers.h"
#include "grammar/regex.h"

namespace tickwise::test {
namespace {

using grammar::Match;
using grammar::parse_regex;

std::string random_regex(std::mt19937& random, int depth) {
  constexpr std::string_view kAtoms[] = {"a", "b", "1", ".", "[ab]", "[^a]", "\\d", "\\W", "[\\d-]", "é"};
  constexpr std::string_view kRepeats[] = {"", "", "", "*", "+", "?", "{2}", "{1,2}", "{2,}", "*?"};
  std::string regex;
  for (unsigned parts = random() % 4; parts > 0; --parts) {
    const unsigned kind = random() % 12;
    if (kind < 3) {
      regex += "^$|"[kind];
      continue;
    }
    regex += kind < 6 && depth > 0 ? "(?:" + random_regex(random, depth - 1) + ")" : std::string(kAtoms[random() % 10]);
    regex += kRepeats[random() % 10];
  }
  return regex;
}

TEST(Regex, MatchesWhatPcreMatches) {
  constexpr std::string_view kLetters[] = {"a", "b", "1", "-", "é"};
  std::mt19937 random(1);
  pcre2_match_data* found = pcre2_match_data_create(1, nullptr);
  int matches = 0;
  for (int round = 0; round < 600; ++round) {
    const std::string regex = random_regex(random, 2);
    const Match match = round % 2 == 0 ? Match::Whole : Match::Anywhere;
    const std::string theirs = match == Match::Whole ? "^(?:" + regex + ")$" : regex;
    int error = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code* code =
        pcre2_compile(reinterpret_cast<PCRE2_SPTR>(theirs.data()), theirs.size(), PCRE2_UTF, &error, &offset, nullptr);
    ASSERT_NE(code, nullptr) << regex;
    const grammar::TextShape shape = parse_regex(regex, match);
    const grammar::Automaton others = shape.as_automaton().complement();
    for (int sample = 0; sample < 40; ++sample) {
      std::string text;
      for (unsigned length = random() % 6; length > 0; --length) text += kLetters[random() % 5];
      const bool expected =
          pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, 0, found, nullptr) >= 0;
      EXPECT_EQ(shape.matches(text), expected) << theirs << " on " << text;
      EXPECT_NE(others.matches(text), expected) << theirs << " on " << text;
      matches += expected ? 1 : 0;
    }
    pcre2_code_free(code);
  }
  pcre2_match_data_free(found);
  EXPECT_GT(matches, 4000);
}

TEST(Regex, RefusalsSayWhy) {
  const auto regex = [](std::string text) { return Compiled(Constraint::Kind::Regex, std::move(text)); };
  EXPECT_REFUSED(regex("a(b"), "constraint: a ( has no ), at character 4");
  EXPECT_REFUSED(regex("[b-a]"), "a range is out of order");
  EXPECT_REFUSED(regex("*a"), "nothing to repeat");
  EXPECT_REFUSED(regex("a{3,2}"), "out of order");
  EXPECT_REFUSED(regex("\xff"), "not UTF-8");
  EXPECT_REFUSED(regex("(?=a)b"), "cannot be enforced: it looks ahead");
  EXPECT_REFUSED(regex("(a)\\1"), "back reference");
  EXPECT_REFUSED(regex("a^b"), "no text of a finite length matches it");
}

TEST(Regex, HoldsAWholeAnswer) {
  const Compiled code(Constraint::Kind::Regex, R"([A-Z]{2}-\d+( \u00e9| \ud83d\ude00)?)");
  for (const char* text : {"AB-1", "ZZ-123 é", "ZZ-0 😀"}) EXPECT_TRUE(code.allows(text)) << text;
  for (const char* text : {"", "AB-", "ab-1", "AB-1 ", "xAB-1"}) EXPECT_FALSE(code.allows(text)) << text;

  const Compiled run(Constraint::Kind::Regex, "[a-z ]{3,300}");
  EXPECT_TRUE(run.allows(times(75, " the")));
  EXPECT_FALSE(run.allows(times(74, " the") + "a the"));
  EXPECT_FALSE(run.allows("or"));
}

TEST(Numbers, CompareAndDivideAsTheirValuesDo) {
  std::mt19937 random(2);
  // In hundredths.
  const auto draw = [&] {
    return (static_cast<int>(random() % 41) - 20) * std::array{1, 5, 10, 100, 1001}[random() % 5];
  };
  const grammar::Automaton plain = grammar::plain_numbers(true);
  for (int round = 0; round < 200; ++round) {
    const int bound = draw();
    const int factor = std::array{1, 25, 50, 100, 300, 700, 10000}[round % 7];
    const grammar::Sides sides{random() % 2 == 0, random() % 2 == 0, random() % 2 == 0};
    const grammar::Automaton beside =
        plain.intersect(grammar::numbers_beside(grammar::decimal_of(bound / 100.0), sides));
    const grammar::Automaton multiples = grammar::multiples_of(grammar::decimal_of(factor / 100.0));
    for (int sample = 0; sample < 50; ++sample) {
      const int value = sample < 3 ? bound + sample - 1 : draw();
      const std::string text = grammar::decimal_of(value / 100.0);
      const bool expected = value < bound ? sides.below : value == bound ? sides.equal : sides.above;
      EXPECT_EQ(beside.matches(text), expected) << text << " beside " << bound;
      EXPECT_EQ(beside.matches(fmt::format("{:.3f}", value / 100.0)), expected) << text << " beside " << bound;
      EXPECT_EQ(multiples.matches(text), value % factor == 0) << text << " by " << factor;
    }
  }
  for (const char* text : {"-0", "-0.0", "01", "1.", ".5", "0.1234567890123456"})
    EXPECT_FALSE(plain.matches(text)) << text;
}

}  // namespace
}  // namespace tickwise::test
