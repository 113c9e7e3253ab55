#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "base/error.h"
#include "base/files.h"
#include "base/float16.h"
#include "base/json.h"
#include "base/units.h"
#include "base/utf8.h"
#include "support/errors.h"
#include "support/files.h"

namespace tickwise {
namespace {

TEST(Utf8, EveryCodePointRoundTrips) {
  for (char32_t code_point = 0; code_point <= 0x10FFFF; ++code_point) {
    std::string text;
    append_utf8(text, code_point);
    const bool surrogate = code_point >= 0xD800 && code_point <= 0xDFFF;
    ASSERT_EQ(is_valid_utf8(text), !surrogate);
    ASSERT_EQ(decode_utf8(text).code_point, surrogate ? kReplacementCharacter : code_point);
  }
}

TEST(Utf8, RepairsAsPythonDoes) {
  EXPECT_EQ(repair_utf8("a\xF0\x9F\xA6z"), "a\uFFFDz");
  EXPECT_EQ(repair_utf8("\xC0\x80"), "\uFFFD\uFFFD");
  EXPECT_EQ(repair_utf8("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(repair_utf8("\xF4\x90\x80\x80"), "\uFFFD\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(repair_utf8("\xF0\x9F\xA6\x9C\xE2\x82"), "🦜\uFFFD");
}

TEST(Utf8, PiecesJoinToTheWhole) {
  constexpr std::string_view kBytes = "a\xF0\x9F\xA6\x9C\xE2\x82\xC3\xFF";
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    Utf8Assembler assembler;
    std::string bytes;
    std::string joined;
    for (int piece = 0; piece < 6; ++piece) {
      const std::string_view next = kBytes.substr(random() % kBytes.size(), random() % 4);
      const std::string text = assembler.push(next);
      ASSERT_TRUE(is_valid_utf8(text));
      bytes += next;
      joined += text;
    }
    ASSERT_EQ(joined + assembler.finish(), repair_utf8(bytes));
  }
}

TEST(Quote, KeepsOutsideTextOnOneShortLine) {
  EXPECT_EQ(quote("a\nb\x1B[31m\xFF"), "'a\\nb\\x1b[31m\uFFFD'");
  EXPECT_EQ(quote(std::string(1000, 'x')), "'" + std::string(120, 'x') + "...'");
}

TEST(Float16, RoundsToNearestEven) {
  EXPECT_EQ(from_f16(0x3C00), 1);
  EXPECT_EQ(from_f16(0x8001), -0x1p-24F);
  EXPECT_EQ(to_f16(65520), 0x7C00);
  EXPECT_TRUE(std::isnan(from_f16(to_f16(NAN))));
  for (std::uint16_t half = 0; half < 0x7BFF; ++half) {
    const float middle = (from_f16(half) + from_f16(half + 1)) / 2;
    ASSERT_EQ(to_f16(-from_f16(half)), half | 0x8000);
    ASSERT_EQ(to_f16(middle), half + half % 2);
    ASSERT_EQ(to_f16(std::nextafter(middle, 0.0F)), half);
    ASSERT_EQ(to_f16(std::nextafter(middle, INFINITY)), half + 1);
  }
  EXPECT_EQ(from_bf16(to_bf16(1 + 0x1p-8F)), 1);
  EXPECT_EQ(from_bf16(to_bf16(1 + 0x3p-8F)), 1 + 0x1p-6F);
}

TEST(Sizes, TakeUnits) {
  EXPECT_EQ(parse_size("8GiB"), std::uint64_t{8} << 30);
  EXPECT_EQ(parse_size("1.5 gb"), 1'500'000'000U);
  EXPECT_EQ(parse_size("512M"), 512U << 20);
  EXPECT_EQ(parse_size("100"), 100U);
  for (const char* bad : {"", "GiB", "-1", "1,5GB", "8 gigs", "nan", "inf", "99999999999TiB"}) {
    EXPECT_REFUSED(parse_size(bad), "is not a size") << bad;
  }
  EXPECT_EQ(format_size(1536 << 20), "1.50 GiB");
  EXPECT_EQ(format_size(1023), "1023 B");
}

TEST(Json, ReadsWindowsFilesAndNamesFaults) {
  EXPECT_EQ(parse_json("\xEF\xBB\xBF{\r\n\"a\": 1\r\n}\r\n"), parse_json("{\"a\":1}"));
  EXPECT_REFUSED(parse_json("{\n  \"a\": ?}"), "line 2, column 8");
  EXPECT_REFUSED(parse_json("{} {}"), "invalid JSON");
  EXPECT_REFUSED(parse_json(""), "invalid JSON");
  EXPECT_REFUSED(parse_json(std::string(100000, '[')), "limit of 64 levels");
}

TEST(Files, ErrorsNameTheFileAndTheCause) {
  const test::TempDir folder;
  EXPECT_REFUSED(read_text_file(folder.path() / "absent"), "absent: No such file");
  EXPECT_REFUSED(read_text_file(folder.path()), "not a regular file");
  EXPECT_REFUSED(read_text_file(folder.write("wide", "\xFF\xFE{")), "wide: the file is UTF-16");
  EXPECT_REFUSED(read_text_file(folder.write("big", "version https://git-lfs.github.com/spec/v1\n")),
                 "big: this is a Git LFS pointer");
  EXPECT_REFUSED(read_json_file(folder.write("list", "[]")), "list: expected a JSON object");
  EXPECT_EQ(read_text_file(folder.write("empty", "")), "");
}

}  // namespace
}  // namespace tickwise
