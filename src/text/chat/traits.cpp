#include "text/chat/traits.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "text/answer/markers.h"

namespace tickwise {
namespace {

// The call is that of CallSyntax::example.
Chat chat_with_call() {
  constexpr const char* kId = "trial0001";
  return {.messages = {{.role = "user", .content = "trial_question"},
                       {.role = "assistant", .tool_calls = {{kId, "f", R"({"k": "v"})"}}},
                       {.role = "tool", .content = "trial_result", .tool_call_id = kId}},
          .tools = {{"f", "trial_description",
                     R"({"type": "object", "properties": {"k": {"type": "string", "description": "d"}},
                         "required": ["k"]})"}}};
}

class Trials {
 public:
  explicit Trials(const TrialRenderer& render) : render_(render) {}

  // The prompt without its white space.
  std::string prompt(const Chat& chat, const TemplateTraits& traits) const {
    std::string text = render_(chat, traits).value_or("");
    std::erase_if(text, [](char byte) { return kAnswerSpaces.find(byte) != std::string_view::npos; });
    return text;
  }

  bool shows(std::string_view text, const Chat& chat, const TemplateTraits& traits) const {
    return prompt(chat, traits).find(text) != std::string::npos;
  }

  // Whether it shows `text` once the chat with a call has been changed.
  bool shows_after(std::string_view text, const TemplateTraits& traits, void (*change)(Chat&)) const {
    Chat chat = chat_with_call();
    change(chat);
    return shows(text, chat, traits);
  }

 private:
  const TrialRenderer& render_;
};

TemplateTraits find_call_syntax(const Trials& trials) {
  for (const bool as_text : {false, true}) {
    TemplateTraits traits{.knows_tools = true, .wants_text_arguments = as_text};
    const std::string prompt = trials.prompt(chat_with_call(), traits);
    const auto shows = [&](std::string_view text) { return prompt.find(text) != std::string::npos; };
    if (!shows("trial_description") || !shows("trial_result")) continue;
    for (const CallSyntax& syntax : call_syntaxes()) {
      traits.calls = &syntax;
      if (shows(syntax.example)) return traits;
    }
  }
  return {};
}

void find_tool_demands(const Trials& trials, TemplateTraits& traits) {
  TemplateTraits hopeful = traits;
  hopeful.shows_text_arguments = true;
  traits.shows_text_arguments = trials.shows_after(
      "trial_broken", hopeful, [](Chat& chat) { chat.messages[1].tool_calls[0].arguments = R"({"k": "trial_broken)"; });
  traits.one_call_per_message = !trials.shows_after("trial_second", traits, [](Chat& chat) {
    chat.messages[1].tool_calls.push_back({"trial0002", "f", R"({"k": "trial_second"})"});
    chat.messages.push_back({.role = "tool", .content = "trial_result", .tool_call_id = "trial0002"});
  });
  traits.short_ids = !trials.shows_after("trial_result", traits, [](Chat& chat) {
    chat.messages[1].tool_calls[0].id = chat.messages[2].tool_call_id = "call_with_a_long_id";
  });
  traits.wants_complete_tools =
      !trials.shows_after("trial_result", traits, [](Chat& chat) { chat.tools[0] = {.name = "f"}; });
  traits.text_or_reasoning = !trials.shows_after(
      "trial_result", traits, [](Chat& chat) { chat.messages[1].content = chat.messages[1].reasoning = "trial_text"; });
}

bool wants_reasoning_in_content(const Trials& trials, TemplateTraits traits) {
  const Chat chat{.messages = {{.role = "user", .content = "trial_question"},
                               {.role = "assistant", .content = "trial_text", .reasoning = "trial_reasoning"}},
                  .add_generation_prompt = false};
  if (trials.shows("trial_reasoning", chat, traits)) return false;
  traits.reasoning_in_content = true;
  return trials.shows(std::string(traits.thinking->open) + "trial_reasoning", chat, traits);
}

// Of two that are equally near, the higher is taken.
void find_nearest_efforts(const Trials& trials, TemplateTraits& traits) {
  constexpr std::string_view kEfforts[] = {"max", "xhigh", "high", "medium", "low", "minimal"};
  const auto takes = [&](std::string_view effort) {
    const Chat chat{.messages = {{.role = "user", .content = "trial_question"}},
                    .reasoning = {.enabled = true, .effort = std::string(effort)}};
    return trials.shows("trial_question", chat, traits);
  };
  if (!takes("")) return;
  std::vector<int> taken;
  for (int level = 0; level < std::ssize(kEfforts); ++level) {
    if (takes(kEfforts[level])) taken.push_back(level);
  }
  for (int level = 0; level < std::ssize(kEfforts); ++level) {
    const auto nearest = std::ranges::min_element(taken, {}, [&](int other) { return std::abs(other - level); });
    const std::string_view effort = nearest == taken.end() ? "" : kEfforts[*nearest];
    if (effort != kEfforts[level]) traits.nearest_efforts[kEfforts[level]] = effort;
  }
}

}  // namespace

TemplateTraits find_template_traits(std::string_view source, const TrialRenderer& render) {
  const Trials trials(render);
  TemplateTraits traits = find_call_syntax(trials);
  if (traits.knows_tools) find_tool_demands(trials, traits);
  traits.thinking = find_thinking_syntax(source, traits.calls);
  traits.reasoning_in_content = traits.thinking != nullptr && wants_reasoning_in_content(trials, traits);
  if (source.find("reasoning_effort") != source.npos) find_nearest_efforts(trials, traits);
  return traits;
}

}  // namespace tickwise
