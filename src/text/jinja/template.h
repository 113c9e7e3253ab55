#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "text/jinja/limits.h"
#include "text/jinja/value.h"
#include "text/marked_text.h"

namespace tickwise::jinja {

struct RenderOptions {
  Limits limits;
  std::optional<std::time_t> now;  // What strftime_now shows. Unset reads the clock.
};

// A parsed template, which behaves as in Jinja2 when transformers sets that up (docs/chat-templates.md).
// Immutable, so any number of threads may use one. Errors start with "line N: ".
class Template {
 public:
  explicit Template(std::string_view source);

  // What comes from strings whose origin is the request is untrusted in the result.
  MarkedText render(const Dict& variables, const RenderOptions& options = {}) const;

 private:
  std::shared_ptr<const std::vector<Statement>> body_;
};

}  // namespace tickwise::jinja
