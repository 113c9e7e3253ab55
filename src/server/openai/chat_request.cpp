#include "server/openai/chat_request.h"

#include <array>

#include "base/error.h"
#include "server/common_fields.h"
#include "server/openai/requests.h"
#include "server/openai/tool_use.h"

namespace tickwise::server::openai {
namespace {

// The spelling that came before `tools`.
constexpr auto kLegacyFunctions = std::to_array<Unsupported>({
    {"functions", {"[]"}},
    {"function_call", {R"("none")", R"("auto")"}},
});

constexpr auto kUnsupportedInChatCompletion = std::to_array<Unsupported>({
    {"echo", {"false"}},
    {"suffix", {R"("")"}},
    {"verbosity", {R"("medium")"}},
});

constexpr auto kUnsupportedInMessage = std::to_array<Unsupported>({
    {"audio"},
    {"function_call"},
});

// Of a tool or a call.
Fields function_of(const Fields& typed) {
  if (const std::string_view type = typed.string("type").value_or("function"); type != "function") {
    refuse_unsupported(typed.path_of("type"), fmt::format("a tool of type {}", quote(type)));
  }
  return typed.required_object("function");
}

ToolCall parse_earlier_call(const Fields& call) {
  const Fields function = function_of(call);
  // Some clients send back the arguments as they parsed them.
  const json::value* arguments = function.find("arguments");
  const bool is_parsed = arguments != nullptr && arguments->is_object();
  return {.id = std::string(call.string("id").value_or("")),
          .name = std::string(function.required_string("name")),
          .arguments = is_parsed ? spell_json(*arguments) : std::string(function.string("arguments").value_or("{}"))};
}

void parse_assistant_fields(const Fields& fields, Message& message) {
  if (fields.find("content") == nullptr) message.content = fields.string("refusal").value_or("");
  message.reasoning = fields.string("reasoning").value_or("");
  if (message.reasoning.empty()) message.reasoning = fields.string("reasoning_content").value_or("");
  fields.each("tool_calls", [&](const Fields& call) { message.tool_calls.push_back(parse_earlier_call(call)); });
}

Message parse_message(const Fields& fields, Media media) {
  refuse_any_of(kUnsupportedInMessage, fields);
  Message message;
  message.role = fields.required_keyword("role", {"system", "developer", "user", "assistant", "tool"});
  message.name = fields.string("name").value_or("");
  message.content = read_content(fields, "content", media);
  if (message.role == "assistant") {
    parse_assistant_fields(fields, message);
  } else if (message.role == "tool") {
    message.tool_call_id = fields.string("tool_call_id").value_or("");
  } else {
    fields.require("content");
  }
  return message;
}

}  // namespace

Chat parse_chat(const Fields& body, Media media) {
  refuse_any_of(kLegacyFunctions, body);
  Chat chat;
  body.require("messages");
  body.each("messages", [&](const Fields& message) { chat.messages.push_back(parse_message(message, media)); });
  body.each("tools",
            [&](const Fields& tool) { chat.tools.push_back(parse_function(function_of(tool), "parameters")); });
  chat.tool_use = parse_tool_use(body);
  finish_chat(body, "messages", chat);
  return chat;
}

ParsedRequest parse_chat_request(const Fields& body, Media media) {
  refuse_any_of(kUnsupportedInChatCompletion, body);
  ParsedRequest parsed = parse_shared_fields(body);
  parsed.request.prompt = parse_chat(body, media);
  const int alternatives = body.integer("top_logprobs", 0, kMaxTopLogprobs).value_or(0);
  if (body.boolean("logprobs").value_or(false)) {
    parsed.request.logprobs = alternatives;
  } else if (alternatives > 0) {
    refuse_field("top_logprobs", "needs logprobs to be true");
  }
  return parsed;
}

}  // namespace tickwise::server::openai
