#include "text/answer/markers.h"

#include <algorithm>

namespace tickwise {

MarkerMatch take_marker(std::string_view& input, std::span<const std::string_view> markers) {
  const auto next = std::ranges::upper_bound(markers, input);
  if (next != markers.begin() && input.starts_with(next[-1])) {
    input.remove_prefix(next[-1].size());
    return {.marker = next[-1]};
  }
  return {.undecided = next != markers.end() && next->starts_with(input)};
}

MarkerMatch take_marker(std::string_view& input, std::string_view marker) {
  return take_marker(input, std::span(&marker, 1));
}

MarkerSearch read_to_marker(std::string_view& input, std::span<const std::string_view> markers) {
  const std::string_view whole = input;
  for (std::size_t at = 0; at < whole.size(); ++at, input.remove_prefix(1)) {
    const MarkerMatch match = take_marker(input, markers);
    if (match.undecided || !match.marker.empty()) return {whole.substr(0, at), match.marker};
  }
  return {.before = whole};
}

MarkerSearch read_to_marker(std::string_view& input, std::string_view marker) {
  return read_to_marker(input, std::span(&marker, 1));
}

std::string_view take_spaces(std::string_view& input) {
  const std::string_view spaces = input.substr(0, input.find_first_not_of(kAnswerSpaces));
  input.remove_prefix(spaces.size());
  return spaces;
}

std::string_view without_trailing_spaces(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kAnswerSpaces) + 1);
}

}  // namespace tickwise
