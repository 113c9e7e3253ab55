#include "grammar/scanner.h"

#include <algorithm>

#include "base/error.h"
#include "base/utf8.h"
#include "grammar/automaton.h"

namespace tickwise::grammar {

Scanner::Scanner(std::string_view text) : text_(characters_of(text)) {
  if (!is_valid_utf8(text)) refuse("it is not UTF-8 text");
}

bool Scanner::skip(std::u32string_view text) {
  if (!sees(text)) return false;
  position_ += text.size();
  return true;
}

char32_t Scanner::take() {
  if (at_end()) fail("it ends too early");
  return text_[position_++];
}

char32_t Scanner::take_hex(int digits) {
  constexpr std::u32string_view kDigits = U"0123456789abcdef0123456789ABCDEF";
  char32_t value = 0;
  for (int count = 0; digits == 0 || count < digits; ++count) {
    const std::size_t digit = kDigits.find(peek());
    if (digit == std::u32string_view::npos) {
      if (digits == 0 && count > 0) break;
      fail("a hexadecimal digit must follow");
    }
    value = value * 16 + static_cast<char32_t>(digit % 16);
    if (value > kLastCharacter) fail("there is no such character");
    take();
  }
  return value;
}

std::optional<int> Scanner::take_count() {
  std::optional<int> count;
  while (skip(U" ")) continue;
  while (peek() >= '0' && peek() <= '9') {
    count = std::min(count.value_or(0) * 10 + static_cast<int>(take() - '0'), kMaxRepeat + 1);
  }
  while (skip(U" ")) continue;
  return count;
}

std::optional<Repeat> Scanner::take_repeat() {
  if (skip(U"*")) return Repeat{0, std::nullopt};
  if (skip(U"+")) return Repeat{1, std::nullopt};
  if (skip(U"?")) return Repeat{0, 1};
  const std::size_t start = position_;
  if (!skip(U"{")) return std::nullopt;
  const std::optional<int> least = take_count();
  const std::optional<int> most = skip(U",") ? take_count() : least;
  if ((!least && !most) || !skip(U"}")) {
    position_ = start;
    return std::nullopt;
  }
  if (least > kMaxRepeat || most > kMaxRepeat) fail(fmt::format("a repeat is over the limit of {}", kMaxRepeat));
  if (most && least > most) fail("a repeat's bounds are out of order");
  return Repeat{least.value_or(0), most};
}

void Scanner::fail(std::string_view why) const {
  const std::u32string_view before = std::u32string_view(text_).substr(0, position_);
  const std::size_t column = before.size() - (before.rfind('\n') + 1) + 1;
  if (text_.find('\n') == std::u32string::npos) refuse("{}, at character {}", why, column);
  refuse("{}, at line {}, column {}", why, std::ranges::count(before, U'\n') + 1, column);
}

}  // namespace tickwise::grammar
