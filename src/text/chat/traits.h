#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "text/answer/syntax.h"
#include "tickwise/chat.h"

namespace tickwise {

// What a chat template makes of tools and reasoning, and how it wants them.
struct TemplateTraits {
  bool knows_tools = false;  // It shows tools, calls and results, in one of the known syntaxes.
  const CallSyntax* calls = &generic_call_syntax();
  const ThinkingSyntax* thinking = nullptr;

  bool wants_text_arguments = false;  // Rather than an object.
  bool shows_text_arguments = false;  // Such as broken ones.
  bool one_call_per_message = false;
  bool short_ids = false;
  bool wants_complete_tools = false;  // With a description and parameters.
  bool text_or_reasoning = false;     // A message with calls may not have both.
  bool reasoning_in_content = false;  // As a part of the type "thinking".

  // For each reasoning effort that it refuses, the nearest that it takes. Empty if it takes none.
  std::map<std::string_view, std::string_view> nearest_efforts;
};

// Renders a chat as it stands. Unset if the template raises an error.
using TrialRenderer = std::function<std::optional<std::string>(const Chat&, const TemplateTraits&)>;

// Finds out by rendering small chats.
TemplateTraits find_template_traits(std::string_view source, const TrialRenderer& render);

}  // namespace tickwise
