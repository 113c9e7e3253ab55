#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "text/answer/parameter_types.h"
#include "text/answer/syntax.h"
#include "text/marked_text.h"
#include "tickwise/chat.h"

namespace tickwise {

// What a prompt lets its answer hold, and how that is written. The default is plain text. An answer is:
//
//   thinking  With Start::Undecided, perhaps `open` and the rest. The rest is any text, `close` and `after_close`.
//   and then  With `call_required`: calls.
//             Else, unless calls_follow_text(): calls, or `before_text` and text.
//             Else: text, which a trigger turns into calls.
//
// Nothing follows the calls. Text that is not constrained holds none of `banned`.
struct AnswerFormat {
  enum class Start {
    Undecided,  // The model may open its thinking.
    Thinking,   // The prompt has opened it.
    Answering,  // There will be none.
  };

  struct Callable {
    std::string name;
    std::string schema;  // JSON text, never empty.
    bool allowed = true;
    ParameterTypes parameters;  // Only for ArgumentSyntax::Xml.
  };

  // A way to open the calls.
  struct Trigger {
    std::string marker;
    std::string rest;                 // From the marker to the first call's name.
    std::optional<std::size_t> tool;  // If set, the marker holds this tool's name, and its arguments follow at once.
  };

  const ThinkingSyntax* thinking = nullptr;
  Start start = Start::Answering;
  std::optional<int> thinking_budget;
  std::string thinking_closer;  // What the engine writes when the budget is spent. It may spell control tokens.

  const CallSyntax* calls = nullptr;
  std::vector<Callable> tools;    // The chat's, in its order. With ToolChoice::None, none is allowed.
  std::vector<Trigger> triggers;  // Empty when no tool is allowed.
  bool call_required = false;
  bool parallel = false;

  std::string before_text;
  std::vector<std::string> banned;  // None is the start of a trigger's marker.
  bool constrained = false;         // The text is held to a constraint. The caller sets this.
  bool continues_text = false;      // The prompt ends within the answer's text.
  bool continues_thinking = false;  // Or within its reasoning.
  bool short_ids = false;           // The template wants ids of kShortIdLength letters and digits.

  bool calls_follow_text() const { return !triggers.empty() && !constrained && !is_harmony(calls); }
  // An estimate of what it holds on the heap.
  std::size_t bytes() const;
};

// Whether the chat's last message is to be continued, and has nothing but reasoning so far.
bool continues_reasoning(const Chat& chat);

// `prompt` is the chat as the template rendered it, and the syntaxes are the template's.
AnswerFormat make_answer_format(const Chat& chat, const MarkedText& prompt, const CallSyntax& calls,
                                const ThinkingSyntax* thinking);

}  // namespace tickwise
