#pragma once

#include <cstddef>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "text/jinja/budget.h"
#include "text/jinja/lexer.h"

namespace tickwise::jinja {

// The parsers' place among the lexemes. A "word" is a name or a symbol.
class Cursor {
 public:
  // Keeps `line` at the line of the next lexeme.
  Cursor(std::vector<Lexeme> lexemes, int& line);

  const Lexeme& peek(std::size_t ahead = 0) const;
  const Lexeme& take();
  int line() const { return line_; }
  std::size_t position() const { return position_; }

  bool at(Lexeme::Kind kind) const { return peek().kind == kind; }
  bool at(std::string_view word, std::size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const Lexeme& expect(Lexeme::Kind kind, std::string_view description);
  [[noreturn]] void refuse_here(std::string_view expected) const;

  // Whether one of the names was passed since an earlier position.
  bool passed(std::size_t since, std::initializer_list<std::string_view> names) const;

  DepthGuard descend() { return {depth_, kMaxSyntaxDepth}; }

 private:
  std::vector<Lexeme> lexemes_;
  int& line_;
  std::size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace tickwise::jinja
