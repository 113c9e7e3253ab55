#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "formats/model_files.h"
#include "text/answer/answer_format.h"
#include "text/marked_text.h"
#include "tickwise/chat.h"

namespace tickwise {

struct TemplateTraits;

// The Jinja source that a model's files hold, if any.
std::optional<std::string> find_chat_template(const ModelFiles& files);

// Immutable, so any number of threads may use one.
class ChatTemplate {
 public:
  // Refuses a source that does not parse.
  ChatTemplate(std::string_view source, std::string_view bos_text, std::string_view eos_text);
  ~ChatTemplate();

  // `developer` acts as `system`, and leading system messages merge. One that the template would refuse or drop
  // becomes part of a user turn. Tools, calls and results that it has no place for become text.
  // Refusals name their field, which is "messages" for what the template raises.
  MarkedText render(const Chat& chat) const;

  // `prompt` is what `render` made of the chat.
  AnswerFormat answer_format(const Chat& chat, const MarkedText& prompt) const;

  const TemplateTraits& traits() const;

 private:
  struct State;
  std::unique_ptr<const State> state_;
};

}  // namespace tickwise
