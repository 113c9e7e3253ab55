#pragma once

#include "text/jinja/builtins.h"

namespace tickwise::jinja {

// Python's `pattern % values`.
String format_percent(const String& pattern, const Value& values);

// Python's `pattern.format(...)`.
String format_braces(const String& pattern, const Arguments& arguments);

}  // namespace tickwise::jinja
