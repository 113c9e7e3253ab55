#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace tickwise::jinja {

// Refuses with the line and the cause.
Body parse(std::string_view source);

}  // namespace tickwise::jinja
