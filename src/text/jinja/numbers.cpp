#include "text/jinja/numbers.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <string>

#include "base/error.h"
#include "text/jinja/strings.h"

namespace tickwise::jinja {
namespace {

// Drops the spaces around a number, a plus sign, and underscores that stand between digits.
std::string bare(std::string_view text) {
  Budget::spend_characters(text.size());
  text = strip_spaces(text, Side::Both);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const auto is_digit = [&](std::size_t i) {
    return i < text.size() && std::isalnum(static_cast<unsigned char>(text[i]));
  };
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '_' || i == 0 || !is_digit(i - 1) || !is_digit(i + 1)) result += text[i];
  }
  return result;
}

[[noreturn]] void refuse_size() {
  refuse("an integer is beyond the limit of 64 bits");
}

}  // namespace

std::optional<std::int64_t> parse_integer(std::string_view text, std::int64_t base) {
  std::string digits = bare(text);
  const std::size_t start = digits.starts_with('-') ? 1 : 0;
  if (digits.size() > start + 2 && digits[start] == '0' && digits[start + 2] != '-') {
    const int letter = std::tolower(static_cast<unsigned char>(digits[start + 1]));
    const int named_base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 0;
    if (named_base != 0 && (base == 0 || base == named_base)) {
      base = named_base;
      digits.erase(start, 2);
    }
  }
  if (base == 0) base = 10;
  if (base < 2 || base > 36) return std::nullopt;
  std::int64_t value = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value, static_cast<int>(base));
  if (stop != end || error == std::errc::invalid_argument) return std::nullopt;
  if (error != std::errc()) refuse_size();
  return value;
}

std::optional<double> parse_real(std::string_view text) {
  const std::string digits = bare(text);
  double value = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value);
  if (stop != end || error == std::errc::invalid_argument) return std::nullopt;
  if (error == std::errc()) return value;
  const bool is_tiny = digits.find('-', 1) != std::string::npos;
  return std::copysign(is_tiny ? 0.0 : HUGE_VAL, digits.starts_with('-') ? -1.0 : 1.0);
}

std::int64_t truncate(double value) {
  if (!(value >= -0x1p63 && value < 0x1p63)) refuse_size();
  return static_cast<std::int64_t>(value);
}

}  // namespace tickwise::jinja
