#include "text/answer/answer_format.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "text/answer/markers.h"

namespace tickwise {
namespace {

using Start = AnswerFormat::Start;

constexpr std::string_view kNoParameters = R"({"type": "object", "properties": {}, "additionalProperties": false})";

bool template_ends_with(const MarkedText& prompt, std::string_view marker) {
  const std::string_view text = without_trailing_spaces(prompt.text);
  return text.ends_with(marker) &&
         (prompt.untrusted.empty() || prompt.untrusted.back().end <= text.size() - marker.size());
}

void set_start(AnswerFormat& format, const Chat& chat, const MarkedText& prompt) {
  const ThinkingSyntax* thinking = format.thinking;
  if (chat.continue_final_message) {
    const Message& last = chat.messages.back();
    const bool is_in_content = thinking != nullptr && last.content.starts_with(thinking->open) &&
                               last.content.find(thinking->close) == std::string::npos;
    format.continues_thinking = is_in_content || (thinking != nullptr && continues_reasoning(chat));
    format.continues_text =
        !format.continues_thinking && (!last.content.empty() || !last.reasoning.empty() || is_harmony(format.calls));
  }
  if (thinking == nullptr || format.continues_text || template_ends_with(prompt, thinking->close)) {
    // Harmony ends every message in this way.
    format.start = is_harmony(format.calls) && !format.continues_text ? Start::Undecided : Start::Answering;
  } else {
    const bool is_open = format.continues_thinking || template_ends_with(prompt, thinking->open);
    format.start = is_open ? Start::Thinking : Start::Undecided;
  }
}

void add_tools(AnswerFormat& format, const Chat& chat) {
  const ToolUse& use = chat.tool_use;
  const std::set<std::string_view> allowed(use.allowed.begin(), use.allowed.end());
  for (const Tool& tool : chat.tools) {
    AnswerFormat::Callable& callable = format.tools.emplace_back(AnswerFormat::Callable{
        .name = tool.name,
        .schema = tool.parameters.empty() ? std::string(kNoParameters) : tool.parameters,
        .allowed = use.choice != ToolChoice::None && (allowed.empty() || allowed.contains(tool.name))});
    if (format.calls->arguments == ArgumentSyntax::Xml) {
      callable.parameters = find_parameter_types(parse_json(callable.schema));
    }
  }
  format.call_required = use.choice == ToolChoice::Required;
  format.parallel = use.parallel && !format.calls->separator.empty();
}

void add_triggers(AnswerFormat& format) {
  if (format.tools.empty()) return;
  const bool may_call = std::ranges::any_of(format.tools, &AnswerFormat::Callable::allowed);
  for (const auto& [marker, rest] : format.calls->openers) {
    if (!marker.empty()) {
      if (may_call) format.triggers.push_back({std::string(marker), std::string(rest)});
      if (!may_call && !is_harmony(format.calls)) format.banned.emplace_back(marker);
      continue;
    }
    // Other JSON with a "name" stays text.
    for (std::size_t index = 0; index < format.tools.size(); ++index) {
      std::string head = std::string(rest) + format.tools[index].name;
      if (format.tools[index].allowed) {
        format.triggers.push_back({.marker = head.append(format.calls->after_name.front()), .tool = index});
      } else {
        format.banned.push_back(head + '"');
      }
    }
  }
}

}  // namespace

bool continues_reasoning(const Chat& chat) {
  return chat.continue_final_message && chat.messages.back().content.empty() && !chat.messages.back().reasoning.empty();
}

std::size_t AnswerFormat::bytes() const {
  constexpr std::size_t kPerTool = 1024;
  constexpr std::size_t kPerParameter = 128;
  std::size_t total = 0;
  for (const Callable& tool : tools) {
    total += kPerTool + tool.schema.size() + tool.parameters.declared.size() * kPerParameter;
  }
  return total;
}

AnswerFormat make_answer_format(const Chat& chat, const MarkedText& prompt, const CallSyntax& calls,
                                const ThinkingSyntax* thinking) {
  AnswerFormat format{.thinking = thinking, .calls = &calls};
  set_start(format, chat, prompt);
  add_tools(format, chat);
  add_triggers(format);
  if (is_harmony(&calls)) {
    if (!format.continues_text) format.before_text = harmony::kFinal;
    format.banned = {std::string(harmony::kChannel), std::string(harmony::kEnd), std::string(harmony::kStart)};
  } else if (format.start == Start::Undecided) {
    format.banned.emplace_back(thinking->open);
  }
  if (format.start != Start::Answering) {
    // Some templates have no switch.
    format.thinking_budget = chat.reasoning.enabled == false ? 0 : chat.reasoning.max_tokens;
    format.thinking_closer = std::string(thinking->after_close.starts_with('\n') ? "\n" : "")
                                 .append(thinking->close)
                                 .append(thinking->after_close)
                                 .append(format.triggers.empty() ? format.before_text : "");
  }
  return format;
}

}  // namespace tickwise
