#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tickwise::jinja {

struct Lexeme {
  enum class Kind { Text, OutputBegin, OutputEnd, TagBegin, TagEnd, Name, String, Integer, Float, Symbol, End };
  Kind kind;
  std::string text;  // Of a string, its value.
  int line;
};

// Applies white space control, with trim_blocks and lstrip_blocks on, and drops comments. The last lexeme is an End.
// `line` follows the work, so that the caller can say where an error is.
std::vector<Lexeme> lex(std::string_view source, int& line);

}  // namespace tickwise::jinja
