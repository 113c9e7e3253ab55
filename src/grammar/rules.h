#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/char_set.h"
#include "grammar/scanner.h"

namespace tickwise::grammar {

// A terminal or a rule, perhaps repeated. The default matches nothing.
struct Symbol {
  std::string terminal;  // In XGrammar's EBNF.
  int rule = -1;
  Repeat repeat;
};

using Sequence = std::vector<Symbol>;

// Of valid UTF-8.
Symbol literal(std::string_view text);
Symbol one_character_of(const CharSet& characters);

// A context-free grammar that is being put together.
class Rules {
 public:
  // A rule without alternatives. XGrammar's `attributes` follow its name. `follower`, if not empty, is a text that
  // always comes after it, which spares checks of tokens that run past its end.
  Symbol declare(std::string attributes = {}, std::string_view follower = {});
  void add(const Symbol& rule, Sequence alternative);
  // Equal lists of alternatives share a rule.
  Symbol one_of(std::vector<Sequence> alternatives);
  Symbol repeated(Symbol symbol, const Repeat& repeat);

  // Drops the alternatives that can never be completed, which would lead a model into a dead end. Call it when all
  // rules are there, and before the two below.
  void prune();
  bool matches_anything(const Symbol& symbol) const;
  // XGrammar's EBNF.
  std::string write(const Symbol& root) const;

 private:
  struct Rule {
    std::string attributes;
    std::string follower;
    std::vector<Sequence> alternatives;
  };

  std::vector<Rule> rules_;
  std::map<std::string, int> shared_;
  std::size_t bytes_ = 0;  // About what write() returns.
};

}  // namespace tickwise::grammar
