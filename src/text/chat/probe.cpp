#include "text/chat/probe.h"

#include <charconv>
#include <vector>

#include "base/error.h"
#include "text/answer/call_ids.h"

namespace tickwise {
namespace {

constexpr std::string_view kProbeWord = "probe0word";

bool must_appear(const Message& message, Needed needed) {
  if (message.role == "user" && needed != Needed::AllButAssistant) return false;
  return message.role != "assistant" && !message.content.empty();
}

}  // namespace

Chat probe_of(const Chat& chat) {
  Chat probe{.add_generation_prompt = chat.add_generation_prompt,
             .continue_final_message = chat.continue_final_message,
             .reasoning = chat.reasoning,
             .template_arguments = chat.template_arguments};
  if (!chat.tools.empty()) probe.tools.push_back({"f", "d", R"({"type": "object", "properties": {}})"});
  for (const Message& message : chat.messages) {
    const std::string word = fmt::format("{}{}x", kProbeWord, probe.messages.size());
    Message& shape = probe.messages.emplace_back(Message{.content = message.content.empty() ? "" : word,
                                                         .name = message.name.empty() ? "" : "name",
                                                         .reasoning = message.reasoning.empty() ? "" : "reasoning"});
    if (!message.tool_call_id.empty()) shape.tool_call_id = short_call_id(message.tool_call_id);
    for (const ToolCall& call : message.tool_calls) shape.tool_calls.push_back({short_call_id(call.id), "f", "{}"});
  }
  return probe;
}

std::optional<std::size_t> first_dropped(const Chat& chat, std::string_view probe_output, Needed needed) {
  std::vector<bool> appears(chat.messages.size());
  for (std::size_t at = probe_output.find(kProbeWord); at != std::string_view::npos;
       at = probe_output.find(kProbeWord, at + 1)) {
    std::size_t index = appears.size();
    std::from_chars(probe_output.data() + at + kProbeWord.size(), probe_output.data() + probe_output.size(), index);
    if (index < appears.size()) appears[index] = true;
  }
  for (std::size_t i = 0; i < appears.size(); ++i) {
    if (!appears[i] && must_appear(chat.messages[i], needed)) return i;
  }
  return std::nullopt;
}

}  // namespace tickwise
