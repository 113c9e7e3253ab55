#pragma once

#include <string_view>

#include "grammar/automaton.h"

namespace tickwise::grammar {

enum class Match { Whole, Anywhere };

// The texts that a regular expression in ECMAScript's syntax matches. Refuses one that is faulty, and throws
// Unenforceable for one that no automaton of a fair size can express.
TextShape parse_regex(std::string_view regex, Match match);

}  // namespace tickwise::grammar
