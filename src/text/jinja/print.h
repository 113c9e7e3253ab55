#pragma once

#include <string>

#include "text/jinja/value.h"

namespace tickwise::jinja {

// Python's str().
void print(String& out, const Value& value);
Value to_string(const Value& value);

// Python's repr().
void print_repr(String& out, const Value& value);
std::string float_repr(double value);

}  // namespace tickwise::jinja
