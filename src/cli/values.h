#pragma once

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <limits>
#include <string>
#include <type_traits>
#include <vector>

#include "base/error.h"

// A flag's text as a value. Each refuses with what it expected.
namespace tickwise::cli {

template <class Number>
Number parse_number(const std::string& text, Number least = std::numeric_limits<Number>::lowest(),
                    Number most = std::numeric_limits<Number>::max()) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc::result_out_of_range) refuse("{} is out of range", quote(text));
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(number)) {
    refuse("{} is not a {}number", quote(text), std::is_integral_v<Number> ? "whole " : "");
  }
  if (number < least) refuse("{} is less than {}", text, least);
  if (number > most) refuse("{} is more than {}", text, most);
  return number;
}

// The position of the text, in either case, among the choices.
std::size_t parse_choice(const std::string& text, const std::vector<std::string>& choices);

bool parse_switch(const std::string& text);

// Splits at commas, and drops the spaces around each item.
std::vector<std::string> split_list(const std::string& text);

}  // namespace tickwise::cli
