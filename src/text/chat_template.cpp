#include "text/chat_template.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "text/answer/markers.h"
#include "text/chat/checks.h"
#include "text/chat/probe.h"
#include "text/chat/tool_history.h"
#include "text/chat/traits.h"
#include "text/chat/variables.h"
#include "text/jinja/template.h"

namespace tickwise {
namespace {

// Put after a message that is to be continued, to find its end in the prompt. The space shows whether it was trimmed.
constexpr std::string_view kContinuationMark = "tickwise0continues0here ";

// A trial's chat is tiny, so a template that needs more for one is stuck.
constexpr jinja::Limits kTrialLimits = {.steps = 1'000'000};

struct Arrangement {
  std::vector<Turn> turns;
  bool works = true;
  std::optional<std::size_t> dropped;  // If it does not: a message that the template leaves out.
};

jinja::Template parse_template(std::string_view source) {
  try {
    return jinja::Template(source);
  } catch (const Error& error) {
    refuse("chat template: {}", error.what());
  }
}

bool has_calls(const Message& message) {
  return !message.tool_calls.empty();
}

bool has_tool_history(const Chat& chat) {
  return std::ranges::any_of(chat.messages,
                             [](const Message& message) { return has_calls(message) || message.role == "tool"; });
}

bool may_need_rewriting(const Chat& chat) {
  return has_tool_history(chat) || has_repeated_speaker(chat);
}

void cut_at_continuation(MarkedText& prompt) {
  const std::string_view text = prompt.text;
  std::size_t end = text.rfind(without_trailing_spaces(kContinuationMark));
  if (end == text.npos) {
    refuse_field("continue_final_message", "the model's chat template does not show the end of the last message");
  }
  if (!text.substr(end).starts_with(kContinuationMark)) end = without_trailing_spaces(text.substr(0, end)).size();
  prompt.text.resize(end);
  std::erase_if(prompt.untrusted, [&](const MarkedText::Range& range) { return range.begin >= end; });
  if (!prompt.untrusted.empty()) prompt.untrusted.back().end = std::min(prompt.untrusted.back().end, end);
}

}  // namespace

struct ChatTemplate::State {
  jinja::Template parsed;
  jinja::Value bos;
  jinja::Value eos;
  TemplateTraits traits;

  State(std::string_view source, std::string_view bos_text, std::string_view eos_text)
      : parsed(parse_template(source)), bos(jinja::Value::text(bos_text)), eos(jinja::Value::text(eos_text)) {
    traits = find_template_traits(source, [this](const Chat& chat, const TemplateTraits& tried) {
      return try_render(chat, to_turns(chat.messages), tried, kTrialLimits);
    });
  }

  MarkedText render(const Chat& chat, std::span<const Turn> turns, const TemplateTraits& as,
                    const jinja::Limits& limits = {}) const {
    try {
      const jinja::Budget for_variables(limits);
      jinja::Dict variables = template_variables(chat, turns, as);
      variables.set("bos_token", bos);
      variables.set("eos_token", eos);
      return parsed.render(variables, {.limits = limits});
    } catch (const Error& error) {
      refuse_field("messages", "the chat template failed at {}", error.what());
    }
  }

  std::optional<std::string> try_render(const Chat& chat, std::span<const Turn> turns, const TemplateTraits& as,
                                        const jinja::Limits& limits = {}) const {
    try {
      return render(chat, turns, as, limits).text;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  // The least folding with which the template shows every system message and result. Each chat is tried for itself,
  // because a template may show one only in some places, such as in front of a final user turn.
  Arrangement arrange(const Chat& chat, Needed needed = Needed::SystemAndResults) const {
    Arrangement plain{.turns = to_turns(chat.messages)};
    const auto is_system = [](const Turn& turn) { return turn.role == "system"; };
    const bool starts_with_system = is_system(plain.turns[0]);
    const bool has_later_system = std::any_of(plain.turns.begin() + 1, plain.turns.end(), is_system);
    const bool is_simple = !has_later_system && !starts_with_system && !may_need_rewriting(chat);
    if (is_simple && needed == Needed::SystemAndResults) return plain;

    const Chat probe = probe_of(chat);
    for (const Folding folding : {Folding::None, Folding::Later, Folding::All}) {
      if (folding == Folding::Later && !has_later_system) continue;
      if (folding == Folding::All && !starts_with_system) continue;
      std::vector<Turn> candidate = fold(plain.turns, folding);
      const std::optional<std::string> prompt = try_render(probe, candidate, traits);
      if (!prompt) continue;
      plain.dropped = first_dropped(chat, *prompt, needed);
      if (!plain.dropped) return {.turns = std::move(candidate)};
    }
    plain.works = false;
    return plain;
  }

  // If no arrangement works, rendering the chat as it is reports why.
  MarkedText render_arranged(const Chat& chat, const Arrangement& arrangement) const {
    if (arrangement.dropped) {
      refuse_field("messages", "the model's chat template has no place for message {}, whose role is {}",
                   *arrangement.dropped, chat.messages[*arrangement.dropped].role);
    }
    return render(chat, arrangement.turns, traits);
  }

  // Some templates fail on valid schemas, as gpt-oss's does on an enum whose default is a number.
  MarkedText render_any_schemas(Chat& chat, const Arrangement& arrangement) const {
    try {
      return render_arranged(chat, arrangement);
    } catch (const Error&) {
      bool changed = false;
      for (Tool& tool : chat.tools) {
        const Chat trial{.messages = {{"user", "trial_question"}}, .tools = {tool}};
        if (try_render(trial, to_turns(trial.messages), traits, kTrialLimits)) continue;
        describe_schema_as_text(tool);
        changed = true;
      }
      if (!changed) throw;
    }
    return render_arranged(chat, arrangement);
  }

  // Rewrites the chat only as far as the template needs.
  MarkedText render_rewritten(Chat chat) const {
    if (traits.one_call_per_message) split_parallel_calls(chat);
    if (!traits.knows_tools && (!chat.tools.empty() || std::ranges::any_of(chat.messages, has_calls))) {
      write_history_as_text(chat);
      describe_tools_as_text(chat);
    }
    const Arrangement arrangement = arrange(chat);
    if (!arrangement.works && may_need_rewriting(chat)) {
      for (const auto rewrite : {join_repeated_speakers, join_remarks_to_results, write_history_as_text}) {
        if (rewrite == join_repeated_speakers ? !has_repeated_speaker(chat) : !has_tool_history(chat)) continue;
        Chat rewritten = chat;
        rewrite(rewritten);
        join_repeated_speakers(rewritten);
        const Arrangement other = arrange(rewritten, Needed::AllButAssistant);
        if (other.works) return render_any_schemas(rewritten, other);
      }
    }
    return render_any_schemas(chat, arrangement);
  }
};

ChatTemplate::ChatTemplate(std::string_view source, std::string_view bos_text, std::string_view eos_text)
    : state_(std::make_unique<State>(source, bos_text, eos_text)) {}

ChatTemplate::~ChatTemplate() = default;

MarkedText ChatTemplate::render(const Chat& chat) const {
  check_chat(chat);
  if (chat.continue_final_message) {
    Chat marked = chat;
    Message& last = marked.messages.back();
    (continues_reasoning(chat) ? last.reasoning : last.content) += kContinuationMark;
    MarkedText prompt = state_->render_rewritten(std::move(marked));
    cut_at_continuation(prompt);
    return prompt;
  }
  // Most chats need no copy.
  if (chat.tools.empty() && !may_need_rewriting(chat)) return state_->render_arranged(chat, state_->arrange(chat));
  return state_->render_rewritten(chat);
}

AnswerFormat ChatTemplate::answer_format(const Chat& chat, const MarkedText& prompt) const {
  AnswerFormat format = make_answer_format(chat, prompt, *state_->traits.calls, state_->traits.thinking);
  format.short_ids = state_->traits.short_ids;
  return format;
}

const TemplateTraits& ChatTemplate::traits() const {
  return state_->traits;
}

}  // namespace tickwise
