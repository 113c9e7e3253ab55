// The functions that every template can call.

#include <array>
#include <ctime>

#include "base/error.h"
#include "base/utf8.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

namespace tickwise::jinja {
namespace {

Value range(const Call& call) {
  const bool has_start = call.find("second") != nullptr;
  const std::int64_t start = has_start ? call.required("first").as_integer() : 0;
  const std::int64_t stop = call.required(has_start ? "second" : "first").as_integer();
  const std::int64_t step = call.integer("step", 1);
  if (step == 0) refuse("the step of a range is zero");
  List items;
  for (std::int64_t i = start; step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxRangeSize) refuse("a range is longer than the limit of {} items", kMaxRangeSize);
    items.push_back(Value::integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value(std::move(items), Value::Kind::View);
}

Value make_dict(const Call& call) {
  const List& positional = call.arguments.positional;
  if (positional.size() > 1) refuse("a dict is made from at most one other");
  Dict result;
  for (const Value& source : positional) {
    const Value pairs = source.is(Value::Kind::Dict) ? Value(items_of(source.as_dict())) : iterate(source);
    for (const Value& pair : pairs.as_list()) {
      if (pair.as_list().size() != 2) refuse("a dict is made from pairs");
      Budget::spend_steps();
      result.set(pair.as_list()[0], pair.as_list()[1]);
    }
  }
  for (const auto& [key, value] : call.arguments.named) result.set(key, value);
  return Value(std::move(result));
}

Value raise_exception(const Call& call) {
  constexpr std::size_t kMaxBytes = 500;  // More than quote() keeps: the message often says how to mend the request.
  const Value message = to_string(call.required("message"));
  refuse("the template says: {}", printable(message.as_string().view().substr(0, kMaxBytes)));
}

Value strftime_now(const Call& call) {
  constexpr std::size_t kMaxBytes = 1024;
  const String& format = call.string("format");
  Budget::spend_characters(format.size() + kMaxBytes);
  const std::time_t now = call.self.as_integer();
  std::tm local{};
  localtime_r(&now, &local);
  // The space tells an empty result from one that does not fit.
  const std::string spaced = " " + std::string(format.view());
  std::array<char, kMaxBytes + 2> buffer{};
  const std::size_t size = std::strftime(buffer.data(), buffer.size(), spaced.c_str(), &local);
  if (size == 0) refuse("a formatted time is longer than the limit of {} bytes", kMaxBytes);
  return Value::text({buffer.data() + 1, size - 1}, format.origin());
}

constexpr Builtin kGlobals[] = {
    {"dict", "*", make_dict},
    {"namespace", "*", make_dict},  // The interpreter, which owns all namespaces, makes one of this dict.
    {"raise_exception", "message", raise_exception},
    {"range", "first second step", range},
    {"strftime_now", "format", strftime_now},
};

}  // namespace

const Builtin* find_global(std::string_view name) {
  return find_builtin(kGlobals, name);
}

}  // namespace tickwise::jinja
