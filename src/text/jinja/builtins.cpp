#include "text/jinja/builtins.h"

#include <algorithm>

#include "base/error.h"

namespace tickwise::jinja {
namespace {

// The place of `name` among the parameters, or String::kEnd.
std::size_t position_of(std::string_view parameters, std::string_view name) {
  for (std::size_t position = 0; !parameters.empty(); ++position) {
    const std::string_view parameter = parameters.substr(0, parameters.find(' '));
    if (parameter == name) return position;
    parameters.remove_prefix(std::min(parameter.size() + 1, parameters.size()));
  }
  return String::kEnd;
}

void check_arguments(const Builtin& builtin, const Arguments& arguments) {
  const std::string_view parameters = builtin.parameters;
  const std::size_t most = parameters.empty() ? 0 : std::count(parameters.begin(), parameters.end(), ' ') + 1;
  if (arguments.positional.size() > most) refuse("{} takes at most {} arguments", builtin.name, most);
  for (const auto& entry : arguments.named) {
    const std::string_view name = entry.first.as_string().view();
    const std::size_t position = position_of(parameters, name);
    if (position == String::kEnd) refuse("{} has no argument {}", builtin.name, quote(name));
    if (position < arguments.positional.size()) refuse("{} is given {} twice", builtin.name, quote(name));
  }
}

}  // namespace

Value Builtin::operator()(const Value& self, const Arguments& arguments) const {
  Budget::spend_steps();
  if (parameters != "*") check_arguments(*this, arguments);
  return run(Call(*this, self, arguments));
}

const Value* Call::find(std::string_view name) const {
  const std::size_t position = position_of(builtin_.parameters, name);
  return position < arguments.positional.size() ? &arguments.positional[position] : arguments.named.find(name);
}

const Value& Call::required(std::string_view name) const {
  const Value* value = find(name);
  if (value == nullptr) refuse("{} needs the argument {}", builtin_.name, quote(name));
  return *value;
}

Value Call::get(std::string_view name, const Value& otherwise) const {
  const Value* value = find(name);
  return value != nullptr ? *value : otherwise;
}

std::int64_t Call::integer(std::string_view name, std::int64_t otherwise) const {
  const Value value = get(name);
  return value.is_none() ? otherwise : value.as_integer();
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::find_if(table.begin(), table.end(), [&](const Builtin& entry) { return entry.name == name; });
  return found == table.end() ? nullptr : &*found;
}

}  // namespace tickwise::jinja
