#include "text/chat_template.h"

#include <algorithm>
#include <charconv>
#include <vector>

#include "base/error.h"
#include "text/jinja/template.h"

namespace tickwise {
namespace {

using jinja::Origin;
using jinja::Value;

// A message of 30 bytes becomes some 800 bytes of values, so the limit on a request's size is not enough.
constexpr std::size_t kMaxMessages = 100'000;
constexpr std::string_view kRoles[] = {"system", "user", "assistant", "tool"};
constexpr std::string_view kParagraphBreak = "\n\n";
constexpr std::string_view kProbeWord = "probe0word";

// One message as the template sees it.
struct Turn {
  std::string_view role;              // One of kRoles, so the template may build a control token of it.
  std::vector<std::size_t> parts;     // The chat's messages whose contents it joins.
  std::optional<std::size_t> author;  // The message whose name it has.
};

// Which system messages become part of a user turn.
enum class Folding { None, Later, All };

std::vector<Turn> to_turns(const std::vector<Message>& messages) {
  if (messages.empty()) refuse_field("messages", "there must be at least one message");
  if (messages.size() > kMaxMessages) refuse_field("messages", "there are more than the limit of {}", kMaxMessages);
  std::vector<Turn> turns;
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const std::string_view given = messages[i].role;
    const auto* role = std::find(std::begin(kRoles), std::end(kRoles), given == "developer" ? "system" : given);
    if (role == std::end(kRoles)) {
      refuse_field("messages", "message {} has the role {}; the roles are system, developer, user, assistant and tool",
                   i, quote(given));
    }
    const bool merges = *role == "system" && turns.size() == 1 && turns[0].role == "system";
    if (!merges) turns.push_back({.role = *role, .author = i});
    turns.back().parts.push_back(i);
  }
  return turns;
}

// A folded message joins a user turn next to it: the one after, else the one before. Failing both, it becomes one.
std::vector<Turn> fold(const std::vector<Turn>& turns, Folding folding) {
  std::vector<Turn> result;
  std::vector<std::size_t> waiting;
  const auto place_waiting = [&] {
    if (waiting.empty()) return;
    if (result.empty() || result.back().role != "user") result.push_back({.role = "user"});
    result.back().parts.insert(result.back().parts.end(), waiting.begin(), waiting.end());
    waiting.clear();
  };
  for (const Turn& turn : turns) {
    const bool is_first = &turn == turns.data();
    if (turn.role == "system" && (folding == Folding::All || (folding == Folding::Later && !is_first))) {
      waiting.insert(waiting.end(), turn.parts.begin(), turn.parts.end());
      continue;
    }
    if (turn.role != "user") place_waiting();
    result.push_back(turn);
    result.back().parts.insert(result.back().parts.begin(), waiting.begin(), waiting.end());
    waiting.clear();
  }
  place_waiting();
  return result;
}

// Templates may drop other text on purpose, such as old reasoning. These two roles they drop for not knowing them.
bool must_appear(const Message& message) {
  return message.role != "user" && message.role != "assistant" && !message.content.empty();
}

// A chat of the same shape whose contents can be recognised in the output, and which holds none of the request's text.
Chat probe_of(const Chat& chat) {
  Chat probe{.add_generation_prompt = chat.add_generation_prompt};
  for (const Message& message : chat.messages) {
    const std::string word = fmt::format("{}{}x", kProbeWord, probe.messages.size());
    probe.messages.push_back(
        {.content = message.content.empty() ? "" : word, .name = message.name.empty() ? "" : "name"});
  }
  return probe;
}

std::optional<std::size_t> first_dropped(const Chat& chat, std::string_view probe_output) {
  std::vector<bool> appears(chat.messages.size());
  for (std::size_t at = probe_output.find(kProbeWord); at != std::string_view::npos;
       at = probe_output.find(kProbeWord, at + 1)) {
    std::size_t index = appears.size();
    std::from_chars(probe_output.data() + at + kProbeWord.size(), probe_output.data() + probe_output.size(), index);
    if (index < appears.size()) appears[index] = true;
  }
  for (std::size_t i = 0; i < appears.size(); ++i) {
    if (!appears[i] && must_appear(chat.messages[i])) return i;
  }
  return std::nullopt;
}

Value to_value(const Turn& turn, const Chat& chat) {
  jinja::String content;
  for (const std::size_t part : turn.parts) {
    const std::string& text = chat.messages[part].content;
    if (!content.empty() && !text.empty()) content.append(kParagraphBreak, Origin::Request);
    content.append(text, Origin::Request);
  }
  jinja::Dict message;
  message.set("role", Value::text(turn.role));
  message.set("content", Value(std::move(content)));
  if (turn.author && !chat.messages[*turn.author].name.empty()) {
    message.set("name", Value::text(chat.messages[*turn.author].name, Origin::Request));
  }
  return Value(std::move(message));
}

jinja::Template parse_template(std::string_view source) {
  try {
    return jinja::Template(source);
  } catch (const Error& error) {
    refuse("chat template: {}", error.what());
  }
}

}  // namespace

struct ChatTemplate::State {
  jinja::Template parsed;
  Value bos;
  Value eos;

  // The variables are those that transformers passes.
  MarkedText render(const std::vector<Turn>& turns, const Chat& chat) const {
    jinja::List messages;
    for (const Turn& turn : turns) messages.push_back(to_value(turn, chat));
    jinja::Dict variables;
    variables.set("messages", Value(std::move(messages)));
    variables.set("add_generation_prompt", Value::boolean(chat.add_generation_prompt));
    variables.set("bos_token", bos);
    variables.set("eos_token", eos);
    variables.set("tools", Value::none());
    variables.set("documents", Value::none());
    try {
      return parsed.render(variables);
    } catch (const Error& error) {
      refuse_field("messages", "the chat template failed at {}", error.what());
    }
  }

  // The least folding with which the template shows every system message. Each chat is tried for itself, because
  // a template may show one only in some places, such as in front of a final user turn.
  std::vector<Turn> arrange(const Chat& chat) const {
    std::vector<Turn> turns = to_turns(chat.messages);
    const auto is_system = [](const Turn& turn) { return turn.role == "system"; };
    const bool has_later_system = std::any_of(turns.begin() + 1, turns.end(), is_system);
    if (!has_later_system && !is_system(turns[0]) && std::ranges::none_of(chat.messages, must_appear)) return turns;

    const Chat probe = probe_of(chat);
    std::optional<std::size_t> dropped;
    for (const Folding folding : {Folding::None, Folding::Later, Folding::All}) {
      if (folding == Folding::Later && !has_later_system) continue;
      if (folding == Folding::All && !is_system(turns[0])) continue;
      std::vector<Turn> candidate = fold(turns, folding);
      try {
        dropped = first_dropped(chat, render(candidate, probe).text);
      } catch (const Error&) {
        continue;  // If every folding fails, rendering the chat itself reports why.
      }
      if (!dropped) return candidate;
    }
    if (dropped) {
      refuse_field("messages", "the model's chat template has no place for message {}, whose role is {}", *dropped,
                   chat.messages[*dropped].role);
    }
    return turns;
  }
};

ChatTemplate::ChatTemplate(std::string_view source, std::string_view bos_text, std::string_view eos_text)
    : state_(new State{parse_template(source), Value::text(bos_text), Value::text(eos_text)}) {}

ChatTemplate::~ChatTemplate() = default;

MarkedText ChatTemplate::render(const Chat& chat) const {
  return state_->render(state_->arrange(chat), chat);
}

}  // namespace tickwise
