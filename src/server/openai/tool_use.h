#pragma once

#include <string>

#include "server/fields.h"
#include "tickwise/chat.h"

namespace tickwise::server::openai {

// `tool_choice` and `parallel_tool_calls`, as chat completions or responses spell them.
ToolUse parse_tool_use(const Fields& body);

// The name under which the model knows a tool. Models know no namespaces, so a tool's is part of it.
std::string qualified_name(std::string_view space, std::string_view name);
// The same for an object that has a `name` and perhaps a `namespace`.
std::string qualified_name(const Fields& reference);

}  // namespace tickwise::server::openai
