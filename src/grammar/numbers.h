#pragma once

#include <string>
#include <string_view>

#include "grammar/automaton.h"

// Conditions on a number, as automata over its decimal spelling: a sign, digits and a point, without an exponent.
namespace tickwise::grammar {

// The shortest spelling that reads back as this finite value.
std::string decimal_of(double value);

// The spellings that the other automata are meant for. With a fraction, they have so few digits that they compare as
// their doubles do.
Automaton plain_numbers(bool with_fraction);

struct Sides {
  bool below = false;
  bool equal = false;
  bool above = false;
};

// Those that lie on these sides of a bound.
Automaton numbers_beside(std::string_view bound, Sides sides);
// `factor` is above 0. Throws Unenforceable for one with many digits.
Automaton multiples_of(std::string_view factor);

}  // namespace tickwise::grammar
