#include "server/chat_fields.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "server/common_fields.h"

namespace tickwise::server {
namespace {

constexpr auto kUnsupportedInChat = std::to_array<Unsupported>({
    {"chat_template"},
    {"documents", {"[]"}},
});

std::string_view medium_of(std::string_view type) {
  if (is_one_of(type, {"image", "image_url", "input_image"})) return "image";
  if (is_one_of(type, {"document", "file", "input_file"})) return "file";
  return type == "input_audio" ? "audio" : "";
}

std::string_view skip_any_of(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

// Claude Code opens its system prompt with "x-anthropic-billing-header: key=value; ...", and a value changes with each
// request, so no prefix would ever be found in the cache. Gateways pass it on in other dialects, not always as a line.
void drop_billing_header(std::vector<Message>& messages) {
  constexpr std::string_view kName = "x-anthropic-billing-header:";
  std::string& system = messages.front().content;
  if (!is_one_of(messages.front().role, {"system", "developer"}) || !system.starts_with(kName)) return;
  std::string_view rest = std::string_view(system).substr(kName.size());
  while (true) {
    rest = skip_any_of(rest, "; ");
    const std::string_view word = rest.substr(0, rest.find_first_of("; \r\n"));
    if (word.find('=') == std::string_view::npos) break;
    rest.remove_prefix(word.size());
  }
  system.erase(0, system.size() - skip_any_of(rest, "\r\n").size());
  if (system.empty() && messages.size() > 1) messages.erase(messages.begin());
}

void parse_thinking_fields(const Fields& body, Reasoning& reasoning) {
  parse_effort(body, "reasoning_effort", reasoning);
  if (const auto options = body.object("reasoning")) {
    parse_effort(*options, "effort", reasoning);
    if (const auto enabled = options->boolean("enabled")) reasoning.enabled = enabled;
    if (const auto budget = options->integer("max_tokens", 0)) reasoning.max_tokens = budget;
  }
  if (const auto budget = body.integer("thinking_token_budget", 0)) reasoning.max_tokens = budget;
  if (const auto arguments = body.object("chat_template_kwargs")) {
    if (const auto enabled = arguments->boolean("enable_thinking")) reasoning.enabled = enabled;
  }
}

}  // namespace

std::string read_part(const Fields& part, Media media) {
  const std::string_view type = part.required_string("type");
  if (is_one_of(type, {"text", "input_text", "output_text", "reasoning_text", "summary_text"})) {
    return std::string(part.required_string("text"));
  }
  if (type == "refusal") return std::string(part.required_string("refusal"));
  const std::string_view medium = medium_of(type);
  if (!medium.empty() && media == Media::Placeholder) return fmt::format("[{} omitted]", medium);
  refuse_unsupported(part.path_of("type"), fmt::format("content of type {}", quote(type)),
                     medium.empty() ? "" : "the server's flag --media-placeholders puts a short text in its place");
}

std::string read_content(const Fields& holder, std::string_view name, Media media, PartReader read) {
  const json::value* content = holder.find(name);
  if (content == nullptr) return {};
  if (content->is_string()) return std::string(content->get_string());
  if (!content->is_array()) refuse_field(holder.path_of(name), "expected a string or an array of parts");
  std::string text;
  holder.each(name, [&](const Fields& part) { append_line(text, read(part, media)); });
  return text;
}

void append_line(std::string& text, std::string_view line) {
  if (!text.empty() && !line.empty()) text += '\n';
  text += line;
}

Message& turn_of(Chat& chat, std::string_view role) {
  if (chat.messages.empty() || chat.messages.back().role != role) chat.messages.push_back({.role = std::string(role)});
  return chat.messages.back();
}

Tool parse_function(const Fields& function, std::string_view schema) {
  Tool tool{.name = std::string(function.required_string("name")),
            .parameters = function.object_text(schema),
            .strict = function.boolean("strict")};
  if (const auto description = function.string("description")) tool.description = *description;
  return tool;
}

void parse_effort(const Fields& holder, std::string_view name, Reasoning& reasoning) {
  const auto effort = holder.keyword(name, {"none", "minimal", "low", "medium", "high", "xhigh", "max"});
  if (!effort) return;
  reasoning.enabled = effort != "none";
  reasoning.effort = effort != "none" ? *effort : "";
}

void finish_chat(const Fields& body, std::string_view source, Chat& chat) {
  refuse_any_of(kUnsupportedInChat, body);
  if (chat.messages.empty()) refuse_field(source, "must hold at least one message");
  drop_billing_header(chat.messages);
  chat.add_generation_prompt = body.boolean("add_generation_prompt").value_or(true);
  chat.continue_final_message = body.boolean("continue_final_message").value_or(chat.continue_final_message);
  if (chat.continue_final_message && chat.messages.back().role != "assistant") {
    refuse_field("continue_final_message", "needs the last message to be an assistant's");
  }
  chat.template_arguments = body.object_text("chat_template_kwargs");
  parse_thinking_fields(body, chat.reasoning);
}

}  // namespace tickwise::server
