#include "text/chat/checks.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/json_values.h"
#include "base/units.h"
#include "text/answer/syntax.h"
#include "text/chat/turns.h"

namespace tickwise {
namespace {

// A message of 30 bytes becomes some 800 bytes of values, so the limit on a request's size is not enough.
constexpr std::size_t kMaxMessages = 100'000;
constexpr std::size_t kMaxSchemaBytes = std::size_t{4} << 20;  // Of all tools.
constexpr std::size_t kMaxTemplateArgumentBytes = std::size_t{4} << 20;
constexpr std::string_view kOwnVariables[] = {
    "messages", "tools", "add_generation_prompt", "continue_final_message", "bos_token", "eos_token", "chat_template",
};

json::object object_in_field(std::string_view text, std::string_view field) {
  json::value value;
  try {
    value = parse_json(text);
  } catch (const Error& error) {
    refuse_field(field, "{}", error.what());
  }
  if (!value.is_object()) refuse_field(field, "must be a JSON object");
  return std::move(value.get_object());
}

void check_messages(const Chat& chat) {
  const std::vector<Message>& messages = chat.messages;
  if (messages.empty()) refuse_field("messages", "there must be at least one message");
  if (messages.size() > kMaxMessages) refuse_field("messages", "there are more than the limit of {}", kMaxMessages);
  std::size_t calls = 0;
  std::size_t values = 0;  // Arguments come as strings, so the count of a body's values misses theirs.
  for (std::size_t i = 0; i < messages.size(); ++i) {
    if (template_role(messages[i].role).empty()) {
      refuse_field("messages", "message {} has the role {}; the roles are system, developer, user, assistant and tool",
                   i, quote(messages[i].role));
    }
    if (messages[i].role != "assistant" && !messages[i].tool_calls.empty()) {
      refuse_field("messages", "message {} has tool calls, which only an assistant's may have", i);
    }
    calls += messages[i].tool_calls.size();
    for (const ToolCall& call : messages[i].tool_calls) values += count_json_values(call.arguments);
  }
  if (values > kMaxJsonValues) {
    refuse_field("messages", "the arguments of the tool calls exceed the limit of {} JSON values", kMaxJsonValues);
  }
  if (calls > kMaxMessages) refuse_field("messages", "there are more tool calls than the limit of {}", kMaxMessages);
  if (chat.continue_final_message && (messages.back().role != "assistant" || !messages.back().tool_calls.empty())) {
    refuse_field("continue_final_message", "the last message must be an assistant's, without tool calls");
  }
}

void check_tool_schema(const Tool& tool, std::string_view field) {
  if (tool.parameters.empty()) return;
  const json::object schema = object_in_field(tool.parameters, field);
  const json::value* type = schema.if_contains("type");
  if (type != nullptr && type->is_string() && type->get_string() != "object") {
    refuse_field(field, "must describe an object, not the type {}", quote(type->get_string()));
  }
}

void check_tools(const Chat& chat) {
  if (chat.tools.size() > kMaxTools) {
    refuse_field("tools", "at most {} are allowed, not {}", kMaxTools, chat.tools.size());
  }
  std::set<std::string_view> names;
  std::size_t schema_bytes = 0;
  for (std::size_t i = 0; i < chat.tools.size(); ++i) {
    const Tool& tool = chat.tools[i];
    const std::string field = fmt::format("tools[{}].name", i);
    if (tool.name.empty() || tool.name.size() > kMaxToolNameBytes ||
        !std::ranges::all_of(tool.name, is_tool_name_character)) {
      refuse_field(field, "must be 1 to {} letters, digits or characters of \"_-.:/\", not {}", kMaxToolNameBytes,
                   quote(tool.name));
    }
    if (!names.insert(tool.name).second) refuse_field(field, "another tool is also called {}", quote(tool.name));
    schema_bytes += tool.parameters.size();
    if (schema_bytes > kMaxSchemaBytes) {
      refuse_field("tools", "their schemas are over the limit of {}", format_size(kMaxSchemaBytes));
    }
    check_tool_schema(tool, fmt::format("tools[{}].parameters", i));
  }
  for (const std::string& name : chat.tool_use.allowed) {
    if (!names.contains(name)) refuse_field("tool_choice", "there is no tool called {}", quote(name));
  }
  if (chat.tool_use.choice == ToolChoice::Required && names.empty()) {
    refuse_field("tool_choice", "a call is required, but there are no tools");
  }
}

void check_template_arguments(std::string_view text) {
  constexpr std::string_view kField = "chat_template_kwargs";
  if (text.empty()) return;
  if (text.size() > kMaxTemplateArgumentBytes) {
    refuse_field(kField, "is over the limit of {}", format_size(kMaxTemplateArgumentBytes));
  }
  const json::object arguments = object_in_field(text, kField);
  for (const std::string_view name : kOwnVariables) {
    if (arguments.contains(name)) refuse_field(kField, "may not set {}", quote(name));
  }
}

}  // namespace

void check_chat(const Chat& chat) {
  check_messages(chat);
  check_tools(chat);
  check_template_arguments(chat.template_arguments);
  if (chat.reasoning.max_tokens.value_or(0) < 0) {
    refuse_field("reasoning.max_tokens", "must be at least 0, not {}", chat.reasoning.max_tokens.value_or(0));
  }
}

}  // namespace tickwise
