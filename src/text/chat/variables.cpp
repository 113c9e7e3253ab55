#include "text/chat/variables.h"

#include <initializer_list>
#include <utility>

#include "base/json.h"
#include "text/answer/call_ids.h"
#include "text/chat/tool_history.h"
#include "text/jinja/json.h"

namespace tickwise {
namespace {

using jinja::Origin;
using jinja::Value;

// Arguments are one string to the limit on a request's JSON values, and their tree can be tens of times their size.
constexpr std::size_t kMaxParsedArgumentBytes = std::size_t{4} << 20;

Value request_text(std::string_view text) {
  return Value::text(text, Origin::Request);
}

Value dict_of(std::initializer_list<std::pair<std::string_view, Value>> entries) {
  jinja::Dict dict;
  for (const auto& [key, value] : entries) dict.set(key, value);
  return Value(std::move(dict));
}

Value tool_value(const Tool& tool, const TemplateTraits& traits) {
  jinja::Dict function;
  function.set("name", request_text(tool.name));
  if (tool.description || traits.wants_complete_tools) {
    function.set("description", request_text(tool.description.value_or("")));
  }
  if (!tool.parameters.empty()) {
    function.set("parameters", jinja::from_json(parse_json(tool.parameters), Origin::Request));
  } else if (traits.wants_complete_tools) {
    function.set("parameters", dict_of({{"type", Value::text("object")}, {"properties", dict_of({})}}));
  }
  if (tool.strict) function.set("strict", Value::boolean(*tool.strict));
  return dict_of({{"type", Value::text("function")}, {"function", Value(std::move(function))}});
}

Value arguments_value(const ToolCall& call, const TemplateTraits& traits) {
  const std::string_view text = arguments_of(call);
  if (traits.wants_text_arguments) return request_text(text);
  try {
    const json::value parsed = text.size() <= kMaxParsedArgumentBytes ? parse_json(text) : json::value();
    if (parsed.is_object()) return jinja::from_json(parsed, Origin::Request);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): such a call is shown as well as the template can.
  }
  return traits.shows_text_arguments ? request_text(text) : dict_of({{"arguments", request_text(text)}});
}

Value id_value(std::string_view id, const TemplateTraits& traits) {
  return traits.short_ids ? request_text(short_call_id(id)) : request_text(id);
}

Value calls_value(const Message& message, const TemplateTraits& traits) {
  jinja::List calls;
  for (const ToolCall& call : message.tool_calls) {
    const Value function = dict_of({{"name", request_text(call.name)}, {"arguments", arguments_value(call, traits)}});
    calls.push_back(
        dict_of({{"id", id_value(call.id, traits)}, {"type", Value::text("function")}, {"function", function}}));
  }
  return Value(std::move(calls));
}

void add_reasoning_fields(jinja::Dict& fields, const Message& message, const TemplateTraits& traits) {
  Value reasoning = request_text(message.reasoning);
  if (traits.reasoning_in_content) {
    jinja::List parts;
    parts.push_back(dict_of({{"type", Value::text("thinking")}, {"thinking", reasoning}}));
    parts.push_back(dict_of({{"type", Value::text("text")}, {"text", request_text(message.content)}}));
    fields.set("content", Value(std::move(parts)));
    return;
  }
  if (traits.text_or_reasoning && !message.tool_calls.empty() && !message.content.empty()) {
    reasoning = request_text(std::string(message.reasoning).append(kParagraphBreak).append(message.content));
    fields.set("content", Value::text(""));
  }
  for (const std::string_view key : {"reasoning_content", "thinking", "reasoning"}) fields.set(key, reasoning);
}

Value message_value(const Turn& turn, const Chat& chat, const TemplateTraits& traits) {
  jinja::String content;
  for (const std::size_t part : turn.parts) {
    const std::string& text = chat.messages[part].content;
    if (!content.empty() && !text.empty()) content.append(kParagraphBreak, Origin::Request);
    content.append(text, Origin::Request);
  }
  jinja::Dict fields;
  fields.set("role", Value::text(turn.role));
  fields.set("content", Value(std::move(content)));
  if (!turn.author) return Value(std::move(fields));
  const Message& message = chat.messages[*turn.author];
  if (!message.name.empty()) fields.set("name", request_text(message.name));
  if (turn.role == "assistant" && !message.reasoning.empty()) add_reasoning_fields(fields, message, traits);
  if (!message.tool_calls.empty()) fields.set("tool_calls", calls_value(message, traits));
  if (turn.role == "tool" && (!message.tool_call_id.empty() || traits.short_ids)) {
    fields.set("tool_call_id", id_value(message.tool_call_id, traits));
  }
  return Value(std::move(fields));
}

}  // namespace

jinja::Dict template_variables(const Chat& chat, std::span<const Turn> turns, const TemplateTraits& traits) {
  jinja::Dict variables;
  variables.set("documents", Value::none());
  if (!chat.template_arguments.empty()) {
    const json::value arguments = parse_json(chat.template_arguments);
    for (const auto& [name, value] : arguments.as_object()) {
      variables.set(std::string_view(name), jinja::from_json(value, Origin::Request));
    }
  }
  if (chat.reasoning.enabled) {
    for (const std::string_view name : {"enable_thinking", "thinking"}) {
      variables.set(name, Value::boolean(*chat.reasoning.enabled));
    }
  }
  std::string_view effort = chat.reasoning.effort;
  if (traits.nearest_efforts.contains(effort)) effort = traits.nearest_efforts.at(effort);
  if (!effort.empty()) variables.set("reasoning_effort", request_text(effort));

  jinja::List messages;
  for (const Turn& turn : turns) messages.push_back(message_value(turn, chat, traits));
  variables.set("messages", Value(std::move(messages)));
  jinja::List tools;
  for (const Tool& tool : chat.tools) tools.push_back(tool_value(tool, traits));
  variables.set("tools", chat.tools.empty() ? Value::none() : Value(std::move(tools)));
  variables.set("add_generation_prompt", Value::boolean(chat.add_generation_prompt && !chat.continue_final_message));
  return variables;
}

}  // namespace tickwise
