#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tickwise::grammar {

inline constexpr int kMaxNesting = 64;
inline constexpr int kMaxRepeat = 1000000;

struct Repeat {
  int least = 1;
  std::optional<int> most = 1;
};

// Reads the characters of a regular expression or of GBNF.
class Scanner {
 public:
  // Refuses text that is not UTF-8.
  explicit Scanner(std::string_view text);

  bool at_end() const { return position_ == text_.size(); }
  // 0 past the end.
  char32_t peek(std::size_t ahead = 0) const { return position_ + ahead < text_.size() ? text_[position_ + ahead] : 0; }
  bool sees(std::u32string_view text) const { return std::u32string_view(text_).substr(position_).starts_with(text); }
  bool skip(std::u32string_view text);
  // Fails at the end.
  char32_t take();
  // Exactly `digits` of them, or for 0 all that there are.
  char32_t take_hex(int digits);
  // One of * + ? {n} {n,} {n,m} {,m}, if one is next.
  std::optional<Repeat> take_repeat();

  std::size_t position() const { return position_; }
  void go_to(std::size_t position) { position_ = position; }
  // Refuses, with the place.
  [[noreturn]] void fail(std::string_view why) const;

 private:
  std::optional<int> take_count();

  std::u32string text_;
  std::size_t position_ = 0;
};

}  // namespace tickwise::grammar
