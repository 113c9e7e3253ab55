#include "server/anthropic/request.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "server/common_fields.h"

namespace tickwise::server::anthropic {
namespace {

constexpr auto kUnsupported = std::to_array<Unsupported>({
    {"compaction"},
    {"container"},
    {"mcp_servers", {"[]"}},
    {"thread"},
});

std::string read_block(const Fields& block, Media media) {
  const std::string_view type = block.required_string("type");
  if (type == "tool_reference") return std::string(block.required_string("tool_name"));
  if (type != "document" && type != "search_result") return read_part(block, media);

  std::string text(block.string("title").value_or(""));
  if (type == "search_result") {
    append_line(text, block.required_string("source"));
    append_line(text, read_content(block, "content", media));
    return text;
  }
  const Fields source = block.required_object("source");
  const std::string_view kind = source.required_string("type");
  append_line(text, block.string("context").value_or(""));
  append_line(text, kind == "text"      ? std::string(source.required_string("data"))
                    : kind == "content" ? read_content(source, "content", media)
                                        : read_part(block, media));
  return text;
}

// What only Anthropic's servers can read, in a conversation that began there.
bool is_hosted_block(std::string_view type) {
  return type == "redacted_thinking" || type.ends_with("_tool_use") || type.ends_with("_tool_result");
}

void add_assistant_block(const Fields& block, Media media, Message& message) {
  const std::string_view type = block.required_string("type");
  if (type == "thinking") {
    append_line(message.reasoning, block.required_string("thinking"));
  } else if (type == "tool_use") {
    message.tool_calls.push_back({.id = std::string(block.required_string("id")),
                                  .name = std::string(block.required_string("name")),
                                  .arguments = block.find("input") != nullptr ? block.object_text("input") : "{}"});
  } else if (!is_hosted_block(type)) {
    append_line(message.content, read_block(block, media));
  }
}

Message parse_tool_result(const Fields& block, Media media) {
  // No template has a place for the flag.
  const bool failed = block.boolean("is_error").value_or(false) || block.string("status") == "failed";
  const char* remark = failed ? "Error: " : "";
  return {.role = "tool",
          .content = remark + read_content(block, "content", media, read_block),
          .tool_call_id = std::string(block.required_string("tool_use_id"))};
}

// Results become messages of their own, ahead of the text, because templates want them right after their calls.
void add_user_blocks(const Fields& message, Media media, Chat& chat) {
  std::string text;
  bool has_results = false;
  message.each("content", [&](const Fields& block) {
    if (block.required_string("type") != "tool_result") return append_line(text, read_block(block, media));
    chat.messages.push_back(parse_tool_result(block, media));
    has_results = true;
  });
  if (!text.empty() || !has_results) append_line(turn_of(chat, "user").content, text);
}

void add_system_text(const Fields& holder, std::string_view name, Media media, Chat& chat) {
  const std::string text = read_content(holder, name, media);
  if (!text.empty()) append_line(turn_of(chat, "system").content, text);
}

void add_message(const Fields& message, bool user_follows, Media media, Chat& chat) {
  const std::string_view role = message.required_keyword("role", {"system", "user", "assistant"});
  if (role == "system") {
    const bool expires = message.keyword("clear_at", {"next_user_message", "never"}) == "next_user_message";
    if (!expires || !user_follows) add_system_text(message, "content", media, chat);
  } else if (!message.require("content").is_array()) {
    append_line(turn_of(chat, role).content, read_content(message, "content", media));
  } else if (role == "user") {
    add_user_blocks(message, media, chat);
  } else {
    Message& turn = turn_of(chat, role);
    message.each("content", [&](const Fields& block) { add_assistant_block(block, media, turn); });
  }
}

void add_messages(const Fields& body, Media media, Chat& chat) {
  int users_left = 0;
  body.each("messages", [&](const Fields& message) {
    if (message.string("role") == "user") ++users_left;
  });
  body.each("messages", [&](const Fields& message) {
    if (message.string("role") == "user") --users_left;
    add_message(message, users_left > 0, media, chat);
  });
}

// In this dialect, a last assistant message is the start of the answer.
void mark_continuation(Chat& chat) {
  if (chat.messages.empty()) return;
  const Message& last = chat.messages.back();
  if (last.role != "assistant" || !last.tool_calls.empty()) return;
  chat.continue_final_message = !last.content.empty() || !last.reasoning.empty();
  if (!chat.continue_final_message) chat.messages.pop_back();
}

ToolUse parse_tool_choice(const Fields& choice) {
  const std::string_view type = choice.required_keyword("type", {"auto", "any", "tool", "none"});
  if (type == "tool") {
    return {
        .choice = ToolChoice::Required, .allowed = {std::string(choice.required_string("name"))}, .parallel = false};
  }
  return {.choice = type == "auto"  ? ToolChoice::Auto
                    : type == "any" ? ToolChoice::Required
                                    : ToolChoice::None,
          .parallel = !choice.boolean("disable_parallel_tool_use").value_or(false)};
}

// A client that has not asked for thinking takes the first block for the text.
Reasoning parse_thinking(const Fields& body) {
  Reasoning reasoning;
  if (const auto output = body.object("output_config")) parse_effort(*output, "effort", reasoning);
  reasoning.enabled = false;
  if (const auto thinking = body.object("thinking")) {
    reasoning.enabled =
        thinking->required_keyword("type", {"enabled", "adaptive", "between_tools", "disabled"}) != "disabled";
    reasoning.max_tokens = thinking->integer("budget_tokens", 0);
  }
  return reasoning;
}

void parse_output_format(const Fields& holder, std::string_view name, Request& request) {
  const auto format = holder.object(name);
  if (!format) return;
  format->required_keyword("type", {"json_schema"});
  constrain_to_schema(request, *format, "schema");
}

}  // namespace

Chat parse_chat(const Fields& body, Media media) {
  refuse_any_of(kUnsupported, body);
  Chat chat;
  add_system_text(body, "system", media, chat);
  if (as_array(body.require("messages"), "messages").empty())
    refuse_field("messages", "must hold at least one message");
  add_messages(body, media, chat);
  mark_continuation(chat);
  // Tools of other types are hosted, or known only to Anthropic's models, and are skipped.
  body.each("tools", [&](const Fields& tool) {
    if (tool.string("type").value_or("custom") == "custom") chat.tools.push_back(parse_function(tool, "input_schema"));
  });
  if (const auto choice = body.object("tool_choice")) chat.tool_use = parse_tool_choice(*choice);
  chat.reasoning = parse_thinking(body);
  finish_chat(body, "messages", chat);
  return chat;
}

ParsedRequest parse_messages_request(const Fields& body, Media media) {
  ParsedRequest parsed = parse_generation_fields(body);
  Request& request = parsed.request;
  request.prompt = parse_chat(body, media);
  request.max_tokens = body.integer("max_tokens", 0);
  if (request.max_tokens == 0) only_warm_cache(request);
  request.stop = parse_stop(body, "stop_sequences");
  if (const auto output = body.object("output_config")) parse_output_format(*output, "format", request);
  parse_output_format(body, "output_format", request);  // Its place while it was in beta.
  return parsed;
}

}  // namespace tickwise::server::anthropic
