#include "text/jinja/template.h"

#include "text/jinja/interpreter.h"
#include "text/jinja/parser.h"

namespace tickwise::jinja {

Template::Template(std::string_view source) : body_(std::make_shared<const Body>(parse(source))) {}

MarkedText Template::render(const Dict& variables, const RenderOptions& options) const {
  const Budget budget(options.limits);
  return Interpreter(variables, options.now.value_or(std::time(nullptr))).run(*body_).release();
}

}  // namespace tickwise::jinja
