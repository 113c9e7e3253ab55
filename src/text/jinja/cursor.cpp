#include "text/jinja/cursor.h"

#include <algorithm>

#include "base/error.h"

namespace tickwise::jinja {

Cursor::Cursor(std::vector<Lexeme> lexemes, int& line) : lexemes_(std::move(lexemes)), line_(line) {
  line_ = peek().line;
}

const Lexeme& Cursor::peek(std::size_t ahead) const {
  return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& Cursor::take() {
  const Lexeme& taken = peek();
  if (taken.kind != Lexeme::Kind::End) ++position_;
  line_ = peek().line;
  return taken;
}

bool Cursor::at(std::string_view word, std::size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Lexeme::Kind::Name || lexeme.kind == Lexeme::Kind::Symbol) && lexeme.text == word;
}

bool Cursor::accept(std::string_view word) {
  if (!at(word)) return false;
  take();
  return true;
}

void Cursor::expect(std::string_view word) {
  if (!accept(word)) refuse_here(quote(word));
}

const Lexeme& Cursor::expect(Lexeme::Kind kind, std::string_view description) {
  if (!at(kind)) refuse_here(description);
  return take();
}

void Cursor::refuse_here(std::string_view expected) const {
  refuse("expected {}, found {}", expected, at(Lexeme::Kind::End) ? "the end of the template" : quote(peek().text));
}

bool Cursor::passed(std::size_t since, std::initializer_list<std::string_view> names) const {
  for (std::size_t i = since; i < position_; ++i) {
    const Lexeme& lexeme = lexemes_[i];
    if (lexeme.kind != Lexeme::Kind::Text && std::find(names.begin(), names.end(), lexeme.text) != names.end()) {
      return true;
    }
  }
  return false;
}

}  // namespace tickwise::jinja
