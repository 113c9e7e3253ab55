#pragma once

#include <cstddef>
#include <string_view>

namespace tickwise {

// A value takes 2 bytes in a body and about 50 while it is parsed, so the limit on bytes alone would allow gigabytes.
inline constexpr std::size_t kMaxJsonValues = 1 << 20;

// Each value within an array or an object follows one of these marks.
inline std::size_t count_json_values(std::string_view text) {
  std::size_t count = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      in_string = !in_string;
    } else if (!in_string && (text[i] == ',' || text[i] == '[' || text[i] == '{')) {
      ++count;
    }
  }
  return count;
}

}  // namespace tickwise
