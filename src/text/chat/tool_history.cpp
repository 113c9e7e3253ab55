#include "text/chat/tool_history.h"

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "text/answer/markers.h"
#include "text/chat/turns.h"

namespace tickwise {
namespace {

void append_text(std::string& text, std::string_view separator, std::string_view more) {
  if (!text.empty() && !more.empty()) text += separator;
  text += more;
}

std::string generic_calls_text(const std::vector<ToolCall>& calls) {
  std::string list;
  for (const ToolCall& call : calls) {
    const json::string_view name = call.name;
    append_text(list, ", ",
                fmt::format(R"({{"name": {}, "arguments": {}}})", json::serialize(name), arguments_of(call)));
  }
  return calls.empty() ? "" : "<tool_call>[" + list + "]</tool_call>";
}

// For each call, the results that answer it. One whose id is unknown goes with the call in its own position.
std::vector<std::vector<Message>> results_by_call(const std::vector<ToolCall>& calls, std::span<Message> results) {
  std::multimap<std::string_view, std::size_t> unanswered;
  for (std::size_t i = 0; i < calls.size(); ++i) unanswered.emplace(calls[i].id, i);
  std::vector<std::vector<Message>> sorted(calls.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    std::size_t call = std::min(i, calls.size() - 1);
    const auto found = unanswered.lower_bound(results[i].tool_call_id);
    if (found != unanswered.end() && found->first == results[i].tool_call_id) {
      call = found->second;
      unanswered.erase(found);
    }
    sorted[call].push_back(std::move(results[i]));
  }
  return sorted;
}

// System text counts as the user's, as it may have to become that.
bool repeats_speaker(const Message& before, const Message& message) {
  if (before.role == "user") return message.role == "user" || template_role(message.role) == "system";
  return before.role == "assistant" && message.role == "assistant" && before.tool_calls.empty();
}

}  // namespace

std::string_view arguments_of(const ToolCall& call) {
  return without_trailing_spaces(call.arguments).empty() ? "{}" : std::string_view(call.arguments);
}

void split_parallel_calls(Chat& chat) {
  std::vector<Message> old = std::exchange(chat.messages, {});
  for (auto next = old.begin(); next != old.end();) {
    chat.messages.push_back(std::move(*next++));
    if (chat.messages.back().tool_calls.size() < 2) continue;
    std::vector<ToolCall> calls = std::exchange(chat.messages.back().tool_calls, {});
    const auto end = std::find_if(next, old.end(), [](const Message& message) { return message.role != "tool"; });
    std::vector<std::vector<Message>> results = results_by_call(calls, std::span(next, end));
    next = end;
    for (std::size_t i = 0; i < calls.size(); ++i) {
      if (i > 0) chat.messages.push_back({.role = "assistant"});
      chat.messages.back().tool_calls.push_back(std::move(calls[i]));
      for (Message& result : results[i]) chat.messages.push_back(std::move(result));
    }
  }
}

void join_remarks_to_results(Chat& chat) {
  for (Message& message : std::exchange(chat.messages, {})) {
    const bool is_remark = message.role != "tool" && message.role != "assistant";
    if (is_remark && !chat.messages.empty() && chat.messages.back().role == "tool") {
      append_text(chat.messages.back().content, kParagraphBreak, message.content);
    } else {
      chat.messages.push_back(std::move(message));
    }
  }
}

bool has_repeated_speaker(const Chat& chat) {
  return std::ranges::adjacent_find(chat.messages, repeats_speaker) != chat.messages.end();
}

void join_repeated_speakers(Chat& chat) {
  for (Message& message : std::exchange(chat.messages, {})) {
    if (chat.messages.empty() || !repeats_speaker(chat.messages.back(), message)) {
      chat.messages.push_back(std::move(message));
      continue;
    }
    Message& before = chat.messages.back();
    append_text(before.content, kParagraphBreak, message.content);
    append_text(before.reasoning, kParagraphBreak, message.reasoning);
    before.tool_calls = std::move(message.tool_calls);
  }
}

void describe_schema_as_text(Tool& tool) {
  if (tool.parameters.empty()) return;
  std::string description = tool.description.value_or("");
  append_text(description, " ", "JSON Schema of its arguments: " + json::serialize(parse_json(tool.parameters)));
  tool.description = std::move(description);
  tool.parameters = R"({"type": "object", "properties": {}})";
}

void write_history_as_text(Chat& chat) {
  bool follows_result = false;
  for (Message& message : std::exchange(chat.messages, {})) {
    append_text(message.content, "\n", generic_calls_text(std::exchange(message.tool_calls, {})));
    const bool is_result = message.role == "tool";
    if (is_result) message = {"user", fmt::format("<tool_response>\n{}\n</tool_response>", message.content)};
    // Many templates insist that the user and the assistant take turns.
    if ((is_result || follows_result) && message.role == "user" && !chat.messages.empty() &&
        chat.messages.back().role == "user") {
      append_text(chat.messages.back().content, "\n", message.content);
    } else {
      chat.messages.push_back(std::move(message));
    }
    follows_result = is_result;
  }
}

void describe_tools_as_text(Chat& chat) {
  if (chat.tools.empty()) return;
  std::string text = "You can call these tools. Each has a JSON Schema of its arguments.\n";
  for (const Tool& tool : std::exchange(chat.tools, {})) {
    json::object shown{{"name", tool.name}};
    if (tool.description) shown["description"] = *tool.description;
    shown["parameters"] = tool.parameters.empty() ? json::object() : parse_json(tool.parameters);
    text += json::serialize(shown) + "\n";
  }
  text += "\nWhen you need no tool, answer in words. To call tools, answer with only:\n";
  text += generic_calls_text({{.name = "tool name", .arguments = R"({"argument name": "value"})"}});
  const auto first_turn = std::ranges::find_if(
      chat.messages, [](const Message& message) { return template_role(message.role) != "system"; });
  chat.messages.insert(first_turn, {"system", std::move(text)});
}

}  // namespace tickwise
