#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/utf8.h"
#include "text/jinja/strings.h"

namespace tickwise::jinja {
namespace {

using LexemeKind = Lexeme::Kind;
constexpr std::size_t kNone = std::string_view::npos;

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}
bool is_name_start(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

// Every line break becomes "\n", and one at the very end is dropped.
std::string normalize_line_breaks(std::string_view source) {
  std::string result;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) result += source[i] == '\r' ? '\n' : source[i];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), line_(line) {}

  std::vector<Lexeme> run() {
    while (at_ < source_.size()) {
      std::size_t open = source_.find('{', at_);
      while (open != kNone && std::string_view("{%#").find(char_at(open + 1)) == kNone)
        open = source_.find('{', open + 1);
      if (open == kNone) {
        take(LexemeKind::Text, source_.size() - at_);
        break;
      }
      const char type = source_[open + 1];
      lex_text(open);
      if (type == '#') {
        skip_comment();
      } else if (const std::size_t end = type == '%' ? end_of_word(at_, "raw") : kNone; end != kNone) {
        lex_raw(end);
      } else {
        lex_tag(type == '{');
      }
    }
    take(LexemeKind::End, 0);
    return std::move(lexemes_);
  }

 private:
  char char_at(std::size_t offset) const { return offset < source_.size() ? source_[offset] : '\0'; }
  bool has_at(std::size_t offset, std::string_view text) const { return source_.substr(offset).starts_with(text); }
  std::size_t after_spaces(std::size_t offset) const {
    return source_.size() - strip_spaces(source_.substr(offset), Side::Left).size();
  }
  std::size_t after_control(std::size_t offset) const {
    return offset + (char_at(offset) == '-' || char_at(offset) == '+' ? 1 : 0);
  }

  void move_to(std::size_t offset) {
    line_ += static_cast<int>(std::count(source_.begin() + at_, source_.begin() + offset, '\n'));
    at_ = offset;
  }

  void take(LexemeKind kind, std::size_t size) {
    lexemes_.push_back({kind, std::string(source_.substr(at_, size)), line_});
    move_to(at_ + size);
  }

  // The text up to the delimiter at `open`, and that delimiter with its sign.
  void lex_text(std::size_t open) {
    std::string_view text = source_.substr(at_, open - at_);
    const char sign = char_at(open + 2);
    if (sign == '-') {
      text = strip_spaces(text, Side::Right);
    } else if (sign != '+' && source_[open + 1] != '{') {
      const std::size_t line_start = text.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && strip_spaces(text.substr(line_start), Side::Left).empty()) text = text.substr(0, line_start);
    }
    if (!text.empty()) take(LexemeKind::Text, text.size());
    move_to(after_control(open + 2));
  }

  // Passes the closing delimiter here, its sign, and the white space that it swallows.
  void close(bool trims_line_break) {
    const char sign = source_[at_];
    move_to(after_control(at_) + 2);
    if (sign == '-') move_to(after_spaces(at_));
    if (sign != '-' && sign != '+' && trims_line_break && char_at(at_) == '\n') move_to(at_ + 1);
  }

  void skip_comment() {
    const std::size_t end = source_.find("#}", at_);
    if (end == kNone) refuse("a comment is not closed");
    move_to(end > at_ && after_control(end - 1) == end ? end - 1 : end);
    close(true);
  }

  // Where a tag that holds only `word` closes, if one does from `offset` on.
  std::size_t end_of_word(std::size_t offset, std::string_view word) const {
    offset = after_spaces(offset);
    if (!has_at(offset, word)) return kNone;
    offset = after_spaces(offset + word.size());
    return has_at(after_control(offset), "%}") ? offset : kNone;
  }

  void lex_raw(std::size_t opener_end) {
    move_to(opener_end);
    close(false);
    for (std::size_t open = source_.find("{%", at_); open != kNone; open = source_.find("{%", open + 2)) {
      const std::size_t end = end_of_word(after_control(open + 2), "endraw");
      if (end == kNone) continue;
      lex_text(open);
      move_to(end);
      return close(true);
    }
    refuse("a raw block is not closed");
  }

  void lex_tag(bool is_output) {
    take(is_output ? LexemeKind::OutputBegin : LexemeKind::TagBegin, 0);
    const std::string_view closer = is_output ? "}}" : "%}";
    int open_brackets = 0;
    while (true) {
      move_to(after_spaces(at_));
      if (at_ == source_.size()) refuse("the template ends where {} is expected", quote(closer));
      const char c = source_[at_];
      if (open_brackets == 0 && has_at(is_output && c == '+' ? at_ : after_control(at_), closer)) break;
      if (c == '(' || c == '[' || c == '{') ++open_brackets;
      if ((c == ')' || c == ']' || c == '}') && --open_brackets < 0) refuse("unexpected {}", quote({&c, 1}));
      lex_lexeme(c);
    }
    lexemes_.push_back({is_output ? LexemeKind::OutputEnd : LexemeKind::TagEnd, std::string(closer), line_});
    close(!is_output);
  }

  void lex_lexeme(char first) {
    if (is_digit(first)) return lex_number();
    if (first == '"' || first == '\'') return lex_string(first);
    if (is_name_start(first)) return take(LexemeKind::Name, end_of_name() - at_);
    for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
      if (has_at(at_, symbol)) return take(LexemeKind::Symbol, 2);
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(first) == kNone) {
      refuse("unexpected character {}", quote(source_.substr(at_, decode_utf8(source_.substr(at_)).size)));
    }
    take(LexemeKind::Symbol, 1);
  }

  std::size_t end_of_name() const {
    std::size_t end = at_;
    while (is_name_start(char_at(end)) || is_digit(char_at(end))) ++end;
    return end;
  }

  std::size_t after_digits(std::size_t offset) const {
    while (is_digit(char_at(offset)) || (char_at(offset) == '_' && is_digit(char_at(offset + 1)))) ++offset;
    return offset;
  }

  void lex_number() {
    if (source_[at_] == '0' && std::string_view("xXoObB").find(char_at(at_ + 1)) != kNone) {
      return take(LexemeKind::Integer, end_of_name() - at_);
    }
    const std::size_t integer_end = after_digits(at_);
    std::size_t end = integer_end;
    if (source_[at_ - 1] != '.') {  // In `rows.0.1` the digits are two indexes.
      if (char_at(end) == '.' && is_digit(char_at(end + 1))) end = after_digits(end + 1);
      if ((char_at(end) == 'e' || char_at(end) == 'E') && is_digit(char_at(after_control(end + 1)))) {
        end = after_digits(after_control(end + 1));
      }
    }
    take(end == integer_end ? LexemeKind::Integer : LexemeKind::Float, end - at_);
  }

  void lex_string(char mark) {
    std::string value;
    std::size_t offset = at_ + 1;
    while (char_at(offset) != mark) {
      if (offset + 1 >= source_.size()) refuse("a string is not closed");
      if (source_[offset] == '\\') {
        offset = read_escape(offset + 1, value);
      } else {
        value += source_[offset++];
      }
    }
    lexemes_.push_back({LexemeKind::String, std::move(value), line_});
    move_to(offset + 1);
  }

  // Reads what follows a backslash, and returns the offset after it.
  std::size_t read_escape(std::size_t offset, std::string& value) const {
    const char letter = source_[offset];
    if (letter == '\n') return offset + 1;
    if (const std::size_t index = std::string_view("\\'\"abfnrtv").find(letter); index != kNone) {
      value += "\\'\"\a\b\f\n\r\t\v"[index];
      return offset + 1;
    }
    const bool is_octal = letter >= '0' && letter <= '7';
    const std::size_t hex_digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (!is_octal && hex_digits == 0) {
      value += '\\';
      return offset;
    }
    const std::string_view digits = is_octal ? source_.substr(offset, 3) : source_.substr(offset + 1, hex_digits);
    std::uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, is_octal ? 8 : 16).ptr;
    const bool is_short = static_cast<std::size_t>(end - digits.data()) < hex_digits;
    if (is_short || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) refuse("a string has an invalid escape");
    append_utf8(value, code);
    return end - source_.data();
  }

  std::string_view source_;
  int& line_;
  std::size_t at_ = 0;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source, int& line) {
  const std::string normalized = normalize_line_breaks(source);
  return Lexer(normalized, line).run();
}

}  // namespace tickwise::jinja
