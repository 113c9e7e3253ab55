#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "formats/model_files.h"
#include "text/marked_text.h"
#include "tickwise/chat.h"

namespace tickwise {

// The Jinja source that a model's files hold, if any.
std::optional<std::string> find_chat_template(const ModelFiles& files);

// Immutable, so any number of threads may use one.
class ChatTemplate {
 public:
  // Refuses a source that does not parse.
  ChatTemplate(std::string_view source, std::string_view bos_text, std::string_view eos_text);
  ~ChatTemplate();

  // `developer` acts as `system`, and leading system messages merge. One that the template would refuse or drop
  // becomes part of a user turn. Refusals, also of what the template raises, name the field "messages".
  MarkedText render(const Chat& chat) const;

 private:
  struct State;
  std::unique_ptr<const State> state_;
};

}  // namespace tickwise
