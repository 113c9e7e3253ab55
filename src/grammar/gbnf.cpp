#include "grammar/gbnf.h"

#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "grammar/effort.h"

namespace tickwise::grammar {
namespace {

class GbnfParser {
 public:
  GbnfParser(Rules& rules, std::string_view text) : rules_(rules), in_(text) {}

  Symbol parse() {
    for (skip_space(); !in_.at_end(); skip_space()) definition();
    for (const auto& [name, rule] : named_) {
      if (rule.defined) continue;
      in_.go_to(rule.first_seen);
      in_.fail(fmt::format("the rule {} is not defined", quote(name)));
    }
    if (!named_.contains("root")) refuse("it has no rule named root");
    return named_.at("root").symbol;
  }

 private:
  struct NamedRule {
    Symbol symbol;
    std::size_t first_seen;
    bool defined = false;
  };

  void skip_space() {
    while (in_.skip(U" ") || in_.skip(U"\t") || in_.skip(U"\r") || in_.skip(U"\n") || in_.sees(U"#")) {
      if (!in_.sees(U"#")) continue;
      while (!in_.at_end() && !in_.sees(U"\n")) in_.take();
    }
  }

  std::string name() {
    static const CharSet kLetters({{'a', 'z'}, {'A', 'Z'}, {'0', '9'}, {'-', '-'}, {'_', '_'}});
    std::string text;
    while (kLetters.contains(in_.peek())) text += static_cast<char>(in_.take());
    return text;
  }

  NamedRule& named_rule() {
    const std::size_t start = in_.position();
    const std::string text = name();
    if (text.empty()) in_.fail("expected a rule's name, a string, a class or a group");
    const auto found = named_.find(text);
    return (found != named_.end() ? found : named_.emplace(text, NamedRule{rules_.declare(), start}).first)->second;
  }

  bool sees_definition() {
    const std::size_t start = in_.position();
    const bool has_name = !name().empty();
    skip_space();
    const bool defines = has_name && in_.sees(U"::=");
    in_.go_to(start);
    return defines;
  }

  void definition() {
    if (!sees_definition()) in_.fail("expected a rule's name and ::=");
    NamedRule& rule = named_rule();
    if (std::exchange(rule.defined, true)) in_.fail("a rule is defined twice");
    skip_space();
    in_.skip(U"::=");
    for (Sequence& alternative : alternatives(0)) rules_.add(rule.symbol, std::move(alternative));
  }

  std::vector<Sequence> alternatives(int depth) {
    if (depth > kMaxNesting) in_.fail(fmt::format("groups are nested deeper than the limit of {}", kMaxNesting));
    std::vector<Sequence> all(1);
    for (skip_space(); !in_.at_end() && !in_.sees(U")") && !sees_definition(); skip_space()) {
      count_growth();
      if (in_.skip(U"|")) {
        all.emplace_back();
      } else if (const std::optional<Repeat> repeat = in_.take_repeat()) {
        if (all.back().empty()) in_.fail("there is nothing to repeat");
        all.back().back() = rules_.repeated(all.back().back(), *repeat);
      } else {
        all.back().push_back(atom(depth));
      }
    }
    return all;
  }

  Symbol atom(int depth) {
    if (in_.skip(U".")) return one_character_of(CharSet::all());
    if (in_.skip(U"[")) return one_character_of(bracket());
    if (in_.skip(U"\"")) {
      std::string text;
      while (!in_.skip(U"\"")) append_utf8(text, character());
      return literal(text);
    }
    if (!in_.skip(U"(")) return named_rule().symbol;
    Symbol group = rules_.one_of(alternatives(depth + 1));
    if (!in_.skip(U")")) in_.fail("a ( has no )");
    return group;
  }

  CharSet bracket() {
    const bool negated = in_.skip(U"^");
    std::vector<CharRange> ranges;
    while (!in_.skip(U"]")) {
      const char32_t first = character();
      const char32_t last = !in_.sees(U"-]") && in_.skip(U"-") ? character() : first;
      if (last < first) in_.fail("a range is out of order");
      ranges.push_back({first, last});
    }
    const CharSet set(std::move(ranges));
    return negated ? set.complement() : set;
  }

  char32_t character() {
    if (!in_.skip(U"\\")) return in_.take();
    const char32_t escape = in_.take();
    if (escape == 'x' || escape == 'u' || escape == 'U') {
      const char32_t code = in_.take_hex(escape == 'x' ? 2 : escape == 'u' ? 4 : 8);
      if (CharSet::of(code).empty()) in_.fail("a surrogate is no character");
      return code;
    }
    const std::size_t index = std::u32string_view(U"nrt\\\"[]-^/'").find(escape);
    if (index == std::u32string_view::npos) in_.fail("unknown escape");
    return index < 3 ? U"\n\r\t"[index] : escape;
  }

  Rules& rules_;
  Scanner in_;
  std::map<std::string, NamedRule> named_;
};

}  // namespace

Symbol add_gbnf(Rules& rules, std::string_view text) {
  return GbnfParser(rules, text).parse();
}

}  // namespace tickwise::grammar
