#pragma once

#include <span>
#include <string_view>

// Reading a text that arrives in pieces. Each function moves `input` past what it has read, and leaves the start of a
// marker that later bytes may complete. So the result does not depend on where the pieces are cut.
namespace tickwise {

inline constexpr std::string_view kAnswerSpaces = " \t\r\n";

struct MarkerMatch {
  std::string_view marker;  // Empty if there is none.
  bool undecided = false;   // More input will tell.
};

struct MarkerSearch {
  std::string_view before;
  std::string_view marker;  // Empty if there is none yet.
};

// `markers` are sorted, and none starts another.
MarkerMatch take_marker(std::string_view& input, std::span<const std::string_view> markers);
MarkerMatch take_marker(std::string_view& input, std::string_view marker);
MarkerSearch read_to_marker(std::string_view& input, std::span<const std::string_view> markers);
MarkerSearch read_to_marker(std::string_view& input, std::string_view marker);

std::string_view take_spaces(std::string_view& input);
std::string_view without_trailing_spaces(std::string_view text);

}  // namespace tickwise
