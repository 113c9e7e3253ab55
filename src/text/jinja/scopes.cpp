#include "text/jinja/scopes.h"

#include "base/error.h"

namespace tickwise::jinja {

Scopes::Guard::Guard(Scopes& scopes, std::size_t parent) : scopes_(scopes) {
  Budget::spend_steps();
  scopes.stack_.push_back({.parent = parent, .serial = ++scopes.last_serial_});
}

const Value* Scopes::find(const Value& name) const {
  for (std::size_t index = stack_.size() - 1;; index = stack_[index].parent) {
    Budget::spend_characters(1);
    if (const Value* value = stack_[index].variables.find(name)) return value;
    if (index == 0) return nullptr;
  }
}

Value Scopes::define(const Statement& macro) const {
  return Value(Function{.macro = &macro, .scope_index = stack_.size() - 1, .scope_serial = stack_.back().serial});
}

std::size_t Scopes::defining_scope(const Function& macro) const {
  if (macro.scope_index >= stack_.size() || stack_[macro.scope_index].serial != macro.scope_serial) {
    refuse("a macro is called after the block that defined it has ended");
  }
  return macro.scope_index;
}

}  // namespace tickwise::jinja
