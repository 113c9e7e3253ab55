#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace tickwise {

inline constexpr char32_t kReplacementCharacter = 0xFFFD;

struct Utf8Character {
  enum class Kind { Valid, Invalid, Incomplete };
  Kind kind;
  char32_t code_point;  // U+FFFD unless valid.
  std::size_t size;     // Bytes, at least 1. Of a bad sequence, the longest prefix that a valid one could have.
};

// The first character of a text that is not empty.
Utf8Character decode_utf8(std::string_view text);
void append_utf8(std::string& text, char32_t code_point);
bool is_valid_utf8(std::string_view text);

// Replaces bytes that form no character with U+FFFD, as Python's errors="replace" does.
std::string repair_utf8(std::string_view bytes);

// Valid UTF-8 with control characters escaped, so that it cannot break a line or steer a terminal.
std::string printable(std::string_view bytes);

// Turns bytes that arrive in pieces into valid UTF-8. The joined output equals repair_utf8 of the joined input.
class Utf8Assembler {
 public:
  // Holds back a character that later bytes may complete.
  std::string push(std::string_view bytes);
  std::string finish();

 private:
  std::string pending_;
};

}  // namespace tickwise
