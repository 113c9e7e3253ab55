#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/answer/answer_format.h"
#include "tickwise/request.h"

namespace tickwise::grammar {

// All that an answer's grammar depends on.
struct Source {
  const std::optional<Constraint>& constraint;
  const AnswerFormat& format;
  std::vector<bool> strict;  // For each tool: whether a keyword that cannot be enforced is refused, or only logged.

  // Whether what follows the thinking is held to the grammar from its first token on.
  bool holds_answer() const { return constraint || format.call_required || !format.before_text.empty(); }
  // The one that is blamed for what concerns the whole grammar.
  std::string field() const { return constraint ? constraint->field : "tools"; }
  // Equal keys give equal grammars. Refuses a source that is over the limits of size.
  std::string key() const;
};

// Thinking and free text need no rules. Each stretch that does starts with one of these characters, which is fed to the
// matcher and is no part of the answer.
enum class Entry : char { Start = 's', AfterThinking = 'a', Calls = 'c' };

// XGrammar's EBNF, or nothing if no stretch has rules. Refusals name the field.
std::string write_rules(const Source& source);

}  // namespace tickwise::grammar
