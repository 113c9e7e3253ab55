#pragma once

#include <string_view>

#include "grammar/rules.h"

namespace tickwise::grammar {

// Adds the rules of a grammar in llama.cpp's GBNF, and returns its `root`. Refuses a faulty one, with the place.
// XGrammar never sees a caller's own text, so its extensions to the format stay out of reach.
Symbol add_gbnf(Rules& rules, std::string_view text);

}  // namespace tickwise::grammar
