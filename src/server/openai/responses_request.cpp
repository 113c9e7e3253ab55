#include "server/openai/responses_request.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "server/common_fields.h"
#include "server/openai/requests.h"
#include "server/openai/tool_use.h"

namespace tickwise::server::openai {
namespace {

constexpr auto kUnsupportedInResponses = std::to_array<Unsupported>({
    {"background", {"false"}},
    {"moderation"},
    {"prompt"},
});

constexpr std::string_view kStateless = "the server keeps no responses, so send the whole conversation in input";

// A stream sends the settings three times and holds them throughout, and no context bounds their size.
constexpr std::size_t kMaxRepeatedSettingBytes = 256 << 10;

std::string repeat_settings(const Fields& body) {
  constexpr auto kDefaults = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"instructions", "null"},
      {"max_output_tokens", "null"},
      {"metadata", "{}"},
      {"parallel_tool_calls", "true"},
      {"reasoning", "null"},
      {"temperature", "null"},
      {"text", R"({"format":{"type":"text"}})"},
      {"tool_choice", R"("auto")"},
      {"tools", "[]"},
      {"top_p", "null"},
      {"truncation", R"("disabled")"},
  });
  std::string members = R"("store":false,"previous_response_id":null)";
  for (const auto& [name, otherwise] : kDefaults) {
    const json::value* value = body.find(name);
    const std::string text = value != nullptr ? spell_json(*value) : "";
    const bool repeats = value != nullptr && text.size() <= kMaxRepeatedSettingBytes;
    members += fmt::format(R"(,"{}":{})", name, repeats ? text : otherwise);
  }
  return members;
}

Tool parse_custom_tool(const Fields& custom) {
  Tool tool = parse_function(custom, "parameters");
  json::object input{{"type", "string"}};
  if (const auto format = custom.object("format"); format && format->string("type") == "grammar") {
    const std::string_view definition = format->required_string("definition");
    if (format->required_keyword("syntax", {"lark", "regex"}) == "regex") {
      input["pattern"] = fmt::format("^(?:{})$", definition);
      tool.strict = true;  // A pattern that cannot be enforced is then refused.
    } else {
      input["description"] = fmt::format("Text in this Lark grammar:\n{}", definition);
    }
  }
  tool.parameters = fmt::format(R"({{"type":"object","properties":{{"{0}":{1}}},"required":["{0}"]}})", kCustomInput,
                                spell_json(input));
  return tool;
}

// Each of its tools repeats it.
std::string_view parse_namespace(const Fields& space) {
  constexpr std::size_t kMaxBytes = 128;
  const std::string_view name = space.required_string("name");
  if (name.size() > kMaxBytes) refuse_field(space.path_of("name"), "is longer than the limit of {} bytes", kMaxBytes);
  return name;
}

// What a hosted tool has left in a conversation that began elsewhere.
bool is_hosted_item(std::string_view type) {
  return type.ends_with("_call") || type.ends_with("_output") || type.starts_with("mcp_");
}

// Gathers the conversation and the tools, which may both come as items.
class InputReader {
 public:
  InputReader(Media media, Chat& chat, ResponseShape& shape) : media_(media), chat_(chat), shape_(shape) {}

  // Tools of other types are hosted, or known only to OpenAI's models, and are skipped.
  void add_tools(const Fields& holder, std::string_view space = {}) {
    holder.each("tools", [&](const Fields& fields) {
      const std::string_view type = fields.required_string("type");
      if (type == "namespace") add_namespace(fields);
      if (type != "function" && type != "custom") return;
      if (chat_.tools.size() == kMaxTools) refuse_field("tools", "holds more than the limit of {} tools", kMaxTools);
      Tool tool = type == "custom" ? parse_custom_tool(fields) : parse_function(fields, "parameters");
      DeclaredTool declared{std::string(space), tool.name, type == "custom"};
      tool.name = qualified_name(space, tool.name);
      shape_.tools.emplace(tool.name, std::move(declared));
      chat_.tools.push_back(std::move(tool));
    });
  }

  void add_item(const Fields& item) {
    const bool is_reference = item.find("id") != nullptr && item.find("role") == nullptr;
    const std::string_view type = item.string("type").value_or(is_reference ? "item_reference" : "message");
    chat_.continue_final_message = false;
    if (type == "message") {
      add_message(item);
    } else if (type == "reasoning") {
      add_reasoning(item);
    } else if (type == "function_call") {
      add_call(item, std::string(item.required_string("arguments")));
    } else if (type == "custom_tool_call") {
      add_call(item, spell_json(json::object{{kCustomInput, json::string_view(item.required_string("input"))}}));
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
      chat_.messages.push_back({.role = "tool",
                                .content = read_content(item, "output", media_),
                                .tool_call_id = std::string(item.string("call_id").value_or(""))});
    } else if (type == "additional_tools") {
      add_tools(item);
    } else if (!is_hosted_item(type)) {
      refuse_unsupported(item.path_of("type"), fmt::format("an item of type {}", quote(type)),
                         type == "item_reference" ? kStateless : "");
    }
  }

 private:
  // Templates know no namespaces, so its description goes before that of its first tool.
  void add_namespace(const Fields& space) {
    const std::size_t first = chat_.tools.size();
    add_tools(space, parse_namespace(space));
    std::string description(space.string("description").value_or(""));
    if (description.empty() || first == chat_.tools.size()) return;
    Tool& tool = chat_.tools[first];
    append_line(description, tool.description.value_or(""));
    tool.description = std::move(description);
  }

  void add_message(const Fields& item) {
    const std::string_view role = item.required_keyword("role", {"system", "developer", "user", "assistant"});
    item.require("content");
    Message& turn = turn_of(chat_, role);
    append_line(turn.content, read_content(item, "content", media_));
    const bool is_unfinished = is_one_of(item.string("status").value_or(""), {"in_progress", "incomplete"});
    chat_.continue_final_message = is_unfinished && role == "assistant" && turn.tool_calls.empty();
  }

  void add_reasoning(const Fields& item) {
    std::string text = read_content(item, "content", media_);
    if (text.empty()) text = read_content(item, "summary", media_);
    if (!text.empty()) append_line(turn_of(chat_, "assistant").reasoning, text);
  }

  void add_call(const Fields& item, std::string arguments) {
    ToolCall call{std::string(item.required_string("call_id")), qualified_name(item), std::move(arguments)};
    turn_of(chat_, "assistant").tool_calls.push_back(std::move(call));
  }

  Media media_;
  Chat& chat_;
  ResponseShape& shape_;
};

Chat parse_conversation(const Fields& body, Media media, ResponseShape& shape) {
  Chat chat;
  InputReader reader(media, chat, shape);
  reader.add_tools(body);
  if (const std::string_view instructions = body.string("instructions").value_or(""); !instructions.empty()) {
    turn_of(chat, "system").content = instructions;
  }
  if (const json::string* text = body.require("input").if_string()) {
    turn_of(chat, "user").content = std::string_view(*text);
  } else {
    body.each("input", [&](const Fields& item) { reader.add_item(item); });
  }
  chat.tool_use = parse_tool_use(body);
  finish_chat(body, "input", chat);
  return chat;
}

std::optional<int> parse_included_logprobs(const Fields& body) {
  const int alternatives = body.integer("top_logprobs", 0, kMaxTopLogprobs).value_or(0);
  bool wanted = alternatives > 0;
  if (const json::value* include = body.find("include")) {
    for (const json::value& item : as_array(*include, "include")) {
      if (as_string(item, "include") == "message.output_text.logprobs") wanted = true;
    }
  }
  return wanted ? std::optional(alternatives) : std::nullopt;
}

}  // namespace

ParsedResponsesRequest parse_responses_request(const Fields& body, Media media) {
  for (const char* name : {"previous_response_id", "conversation"}) {
    if (body.find(name) != nullptr) refuse_unsupported(name, "this field", kStateless);
  }
  refuse_any_of(kUnsupportedInResponses, body);
  ParsedRequest parsed = parse_generation_fields(body);
  Request& request = parsed.request;
  ResponseShape shape{.stream = parsed.stream};
  request.prompt = parse_conversation(body, media, shape);
  request.max_tokens = body.integer("max_output_tokens", 1);
  request.logprobs = parse_included_logprobs(body);
  if (const auto cache = body.object("prompt_cache_options"); cache && cache->boolean("prewarm").value_or(false)) {
    only_warm_cache(request);
  }
  if (body.keyword("truncation", {"auto", "disabled"}) == "auto") request.truncate = true;
  if (const auto text = body.object("text")) {
    if (const auto format = text->object("format")) parse_format(*format, {}, request);
  }
  shape.settings = repeat_settings(body);
  return {std::move(request), std::move(shape)};
}

}  // namespace tickwise::server::openai
