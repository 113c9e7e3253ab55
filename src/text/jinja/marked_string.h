#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "text/jinja/budget.h"
#include "text/marked_text.h"

namespace tickwise::jinja {

enum class Origin { Template, Request };

// UTF-8 text that knows where each of its bytes came from. Offsets are in bytes.
class String {
 public:
  static constexpr std::size_t kEnd = std::string_view::npos;

  // Appends to `out` what stands for one character. `bytes` is the character as it is written.
  using Rewriter = std::function<void(char32_t character, std::string_view bytes, std::string& out)>;

  String() = default;
  explicit String(std::string_view text, Origin origin = Origin::Template) { append(text, origin); }

  std::string_view view() const { return text_.text; }
  std::size_t size() const { return text_.text.size(); }
  bool empty() const { return text_.text.empty(); }
  // Request, if any byte came from there.
  Origin origin() const { return text_.untrusted.empty() ? Origin::Template : Origin::Request; }

  void append(std::string_view text, Origin origin = Origin::Template);
  // `source` must be another string.
  void append(const String& source, std::size_t begin = 0, std::size_t end = kEnd);
  // What is written for a character has that character's origin.
  void append_rewritten(const String& source, const Rewriter& rewrite);

  String substring(std::size_t begin, std::size_t end = kEnd) const;
  MarkedText release() && { return std::move(text_); }

 private:
  template <class Visit>
  void for_each_run(std::size_t begin, std::size_t end, const Visit& visit) const;

  MarkedText text_;
  MemoryCharge charge_;
};

}  // namespace tickwise::jinja
