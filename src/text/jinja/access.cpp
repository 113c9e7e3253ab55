#include "text/jinja/access.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/strings.h"

namespace tickwise::jinja {
namespace {

using Kind = Value::Kind;

std::optional<Value> loop_attribute(const Loop& loop, std::string_view name) {
  if (name == "index0") return Value::integer(loop.index);
  if (name == "index") return Value::integer(loop.index + 1);
  if (name == "first") return Value::boolean(loop.index == 0);
  if (name == "last") return Value::boolean(loop.index + 1 == loop.length);
  if (name == "length") return Value::integer(loop.length);
  if (name == "revindex") return Value::integer(loop.length - loop.index);
  if (name == "revindex0") return Value::integer(loop.length - loop.index - 1);
  if (name == "previtem") return loop.previous;
  if (name == "nextitem") return loop.next;
  if (name == "depth") return Value::integer(1);
  if (name == "depth0") return Value::integer(0);
  return std::nullopt;
}

// What Python's getattr finds.
std::optional<Value> own_attribute(const Value& object, const Value& name) {
  const std::string_view text = name.as_string().view();
  if (const Builtin* method = find_method(object, text)) return Value(Function{.builtin = method, .self = object});
  if (object.is(Kind::Loop)) return loop_attribute(object.as_loop(), text);
  const Value* field = object.is(Kind::Namespace) ? object.as_namespace().find(text) : nullptr;
  return field != nullptr ? std::optional(*field) : std::nullopt;
}

bool is_indexable(const Value& value) {
  return value.is_string() || (value.has_items() && !value.is(Kind::Iterator));
}

Value element(const Value& sequence, std::int64_t index) {
  if (index < 0) index += static_cast<std::int64_t>(length(sequence));
  if (index < 0) return {};
  const auto at = static_cast<std::size_t>(index);
  if (sequence.has_items()) return at < sequence.as_list().size() ? sequence.as_list()[at] : Value();
  const String& text = sequence.as_string();
  const std::size_t begin = offset_of_character(text.view(), at);
  return begin < text.size() ? Value(text.substring(begin, next_character(text.view(), begin))) : Value();
}

// The indexes first, first + step, ... that a slice selects.
struct Selection {
  std::int64_t first;
  std::int64_t step;
  std::int64_t count;
};

Selection select_slice(std::int64_t size, const Value& start, const Value& stop, const Value& stride) {
  // A longer step selects no more, and this one cannot overflow.
  const std::int64_t step = stride.is_none() ? 1 : std::clamp(stride.as_integer(), -size - 1, size + 1);
  if (step == 0) refuse("the step of a slice is zero");
  const std::int64_t low = step > 0 ? 0 : -1;
  const std::int64_t high = low + size;
  const auto bound = [&](const Value& given, std::int64_t otherwise) {
    if (given.is_none()) return otherwise;
    const std::int64_t index = given.as_integer();
    return std::clamp(index < 0 ? index + size : index, low, high);
  };
  const std::int64_t first = bound(start, step > 0 ? low : high);
  const std::int64_t distance = (bound(stop, step > 0 ? high : low) - first) * (step > 0 ? 1 : -1);
  return {first, step, distance <= 0 ? 0 : (distance - 1) / std::abs(step) + 1};
}

String slice_string(const String& text, const Selection& selection) {
  if (selection.count == 0) return {};
  const std::string_view view = text.view();
  std::size_t at = offset_of_character(view, selection.first);
  if (selection.step == 1) return text.substring(at, at + offset_of_character(view.substr(at), selection.count));
  String result;
  for (std::int64_t i = 0; i < selection.count; ++i) {
    for (std::int64_t moved = 0; i > 0 && moved < std::abs(selection.step); ++moved) {
      at = selection.step > 0 ? next_character(view, at) : previous_character(view, at);
    }
    result.append(text, at, next_character(view, at));
  }
  return result;
}

}  // namespace

Value get_attribute(const Value& object, const Value& name) {
  object.require_defined();
  if (std::optional<Value> own = own_attribute(object, name)) return *std::move(own);
  const Value* entry = object.is(Kind::Dict) ? object.as_dict().find(name) : nullptr;
  return entry != nullptr ? *entry : Value::undefined(name);
}

Value get_item(const Value& object, const Value& key) {
  object.require_defined();
  if (const Value* entry = object.is(Kind::Dict) ? object.as_dict().find(key) : nullptr) return *entry;
  if (key.is_integral() && is_indexable(object)) return element(object, key.as_integer());
  return key.is_string() ? own_attribute(object, key).value_or(Value::undefined(key)) : Value();
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!is_indexable(object)) object.refuse_as("a string or a list");
  const Selection selection = select_slice(static_cast<std::int64_t>(length(object)), start, stop, step);
  if (object.is_string()) return Value(slice_string(object.as_string(), selection));
  List items;
  for (std::int64_t i = 0; i < selection.count; ++i) {
    items.push_back(object.as_list()[selection.first + i * selection.step]);
  }
  return Value(std::move(items), object.kind());
}

std::size_t length(const Value& value) {
  if (value.is_undefined()) return 0;
  if (value.is_string()) return count_characters(value.as_string().view());
  if (value.is(Kind::Dict)) return value.as_dict().size();
  if (!is_indexable(value)) value.refuse_as("a value that has a length");
  return value.as_list().size();
}

Value iterate(const Value& value) {
  if (value.has_items()) return value;
  List items;
  if (value.is(Kind::Dict)) {
    for (const auto& entry : value.as_dict()) items.push_back(entry.first);
  } else if (value.is_string()) {
    const String& text = value.as_string();
    for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      end = next_character(text.view(), begin);
      items.push_back(Value(text.substring(begin, end)));
    }
  } else if (!value.is_undefined()) {
    value.refuse_as("a value to loop over");
  }
  return Value(std::move(items));
}

List items_of(const Dict& dict) {
  List items;
  for (const auto& [key, value] : dict) items.push_back(Value::pair(key, value));
  return items;
}

}  // namespace tickwise::jinja
