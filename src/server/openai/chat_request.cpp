#include "server/openai/chat_request.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "server/common_fields.h"
#include "server/openai/requests.h"

namespace tickwise::server::openai {
namespace {

constexpr auto kUnsupportedInPrompt = std::to_array<Unsupported>({
    {"tools", {"[]"}},
    {"tool_choice", {R"("none")", R"("auto")"}},
    {"functions", {"[]"}},
    {"function_call", {R"("none")", R"("auto")"}},
    {"reasoning_effort", {R"("none")"}},
    // From other servers' extensions of the dialect.
    {"chat_template"},
    {"chat_template_kwargs", {"{}"}},
    {"continue_final_message", {"false"}},
    {"documents", {"[]"}},
});

constexpr auto kUnsupportedInMessage = std::to_array<Unsupported>({
    {"audio"},
    {"function_call"},
    {"tool_calls", {"[]"}},
});

std::string parse_content(const json::value& content, const std::string& path) {
  if (content.is_string()) return std::string(content.get_string());
  if (!content.is_array()) refuse_field(path, "expected a string or an array of parts");
  std::string text;
  std::size_t index = 0;
  for (const json::value& item : content.get_array()) {
    const Fields part(item, fmt::format("{}[{}]", path, index));
    const std::string_view type = as_string(part.require("type"), part.path_of("type"));
    if (type != "text" && type != "refusal") {
      refuse_unsupported(part.path_of("type"), fmt::format("content of type {}", quote(type)));
    }
    if (index++ > 0) text += '\n';
    text += as_string(part.require(type), part.path_of(type));
  }
  return text;
}

Message parse_message(const Fields& fields) {
  constexpr std::array<std::string_view, 5> kRoles{"system", "developer", "user", "assistant", "tool"};
  Message message;
  message.role = as_string(fields.require("role"), fields.path_of("role"));
  if (std::ranges::find(kRoles, message.role) == kRoles.end()) {
    refuse_field(fields.path_of("role"), "must be system, developer, user, assistant or tool, not {}",
                 quote(message.role));
  }
  refuse_any_of(kUnsupportedInMessage, fields);
  message.name = fields.string("name").value_or("");
  if (message.role == "assistant" && fields.find("content") == nullptr) {
    message.content = fields.string("refusal").value_or("");
  } else {
    message.content = parse_content(fields.require("content"), fields.path_of("content"));
  }
  return message;
}

}  // namespace

Chat parse_chat(const Fields& body) {
  refuse_any_of(kUnsupportedInPrompt, body);
  Chat chat;
  for (const json::value& item : as_array(body.require("messages"), "messages")) {
    chat.messages.push_back(parse_message(Fields(item, fmt::format("messages[{}]", chat.messages.size()))));
  }
  if (chat.messages.empty()) refuse_field("messages", "must hold at least one message");
  chat.add_generation_prompt = body.boolean("add_generation_prompt").value_or(true);
  return chat;
}

ParsedRequest parse_chat_request(const Fields& body) {
  ParsedRequest parsed = parse_shared_fields(body);
  parsed.request.prompt = parse_chat(body);
  const int alternatives = body.integer("top_logprobs", 0, kMaxTopLogprobs).value_or(0);
  if (body.boolean("logprobs").value_or(false)) {
    parsed.request.logprobs = alternatives;
  } else if (alternatives > 0) {
    refuse_field("top_logprobs", "needs logprobs to be true");
  }
  return parsed;
}

}  // namespace tickwise::server::openai
