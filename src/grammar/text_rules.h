#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "grammar/automaton.h"
#include "grammar/rules.h"

namespace tickwise::grammar {

// How a text stands within an answer.
struct Quoting {
  std::string_view open;
  std::string_view close;
  bool escapes = false;  // As in JSON. Without them, a text cannot hold `close`.
};

inline constexpr Quoting kJsonQuoting = {"\"", "\"", true};

// A text with its quotes, unless it cannot be written so.
std::optional<std::string> quoted(std::string_view text, const Quoting& quoting);

// Where the rules alone cannot keep a text within its greatest length, they capture it. Returns whether the bytes of
// such a capture are too many.
bool is_overlong(std::string_view capture, std::string_view bytes);

// Writes the rules of texts, once for all that are alike. XGrammar tries the whole vocabulary on each state that takes
// most characters, so the aim is to have few of those.
class TextRules {
 public:
  explicit TextRules(Rules& rules) : rules_(rules) {}

  // With its quotes. Throws Unenforceable.
  Symbol add(TextShape shape, const Quoting& quoting);

 private:
  Symbol add_free(int least, const Quoting& quoting);
  Symbol add_automaton(const Automaton& automaton, const Quoting& quoting);
  Symbol add_budget(const Symbol& text, int most, bool needs_check, const Quoting& quoting);
  // The ways to write one of these characters.
  std::vector<Sequence> spellings(const CharSet& characters, const Quoting& quoting);
  template <class Make>
  Symbol once(const std::string& key, const Quoting& quoting, const Make& make);

  Rules& rules_;
  std::map<std::string, Symbol> made_;
};

}  // namespace tickwise::grammar
