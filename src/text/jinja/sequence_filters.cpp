// The filters that work on the items of a list, a dict or a string.

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/numbers.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace tickwise::jinja {
namespace {

using Kind = Value::Kind;

// The keys that an `attribute` argument such as "function.name" or "calls.0" stands for.
List parse_path(const Value& attribute) {
  List path;
  if (!attribute.is_string()) {
    if (!attribute.is_none()) path.push_back(attribute);
    return path;
  }
  for (const Value& part : split(attribute.as_string(), Value::text("."), -1, Side::Left)) {
    const std::string_view text = part.as_string().view();
    const bool is_index = !text.empty() && text.find_first_not_of("0123456789") == String::kEnd;
    path.push_back(is_index ? Value::integer(parse_integer(text, 10).value_or(0)) : part);
  }
  return path;
}

Value follow(Value item, const List& path, const Value& otherwise = Value::none()) {
  Budget::spend_steps(path.size() + 1);
  for (const Value& key : path) {
    item = get_item(item, key);
    if (item.is_undefined() && !otherwise.is_none()) item = otherwise;
  }
  return item;
}

// What each item is compared by.
List keys_of(const List& items, const Value& attribute, bool case_sensitive) {
  const List path = parse_path(attribute);
  List keys;
  for (const Value& item : items) {
    const Value key = follow(item, path);
    keys.push_back(key.is_string() && !case_sensitive ? Value(change_case(key.as_string(), Case::Lower)) : key);
  }
  return keys;
}

List attributes_of(const Call& call) {
  return keys_of(iterate(call.self).as_list(), call.get("attribute"), true);
}

Value sorted(const List& items, const List& keys, bool reverse) {
  std::vector<std::size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    return compare(reverse ? Operator::Greater : Operator::Less, keys[a], keys[b]);
  });
  List result;
  for (const std::size_t index : order) result.push_back(items[index]);
  return Value(std::move(result));
}

Value sort(const Call& call) {
  const Value items = iterate(call.self);
  const Value attribute = call.get("attribute");
  List attributes;
  if (attribute.is_string()) {
    attributes = split(attribute.as_string(), Value::text(","), -1, Side::Left);
  } else {
    attributes.push_back(attribute);
  }
  std::vector<List> rows(items.as_list().size());
  for (const Value& one : attributes) {
    const List column = keys_of(items.as_list(), one, call.flag("case_sensitive"));
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i].push_back(column[i]);
  }
  List keys;
  for (List& row : rows) keys.push_back(Value(std::move(row)));
  return sorted(items.as_list(), keys, call.flag("reverse"));
}

Value dictsort(const Call& call) {
  const Value by = call.get("by", Value::text("key"));
  const std::string_view part = by.as_string().view();
  if (part != "key" && part != "value") refuse("dictsort sorts by key or by value");
  const List items = items_of(call.self.as_dict());
  const List keys = keys_of(items, Value::integer(part == "key" ? 0 : 1), call.flag("case_sensitive"));
  return sorted(items, keys, call.flag("reverse"));
}

template <Operator beats>
Value extreme(const Call& call) {
  const Value items = iterate(call.self);
  const List keys = keys_of(items.as_list(), call.get("attribute"), call.flag("case_sensitive"));
  if (keys.empty()) return {};
  std::size_t best = 0;
  for (std::size_t i = 1; i < keys.size(); ++i) {
    if (compare(beats, keys[i], keys[best])) best = i;
  }
  return items.as_list()[best];
}

Value unique(const Call& call) {
  const Value items = iterate(call.self);
  const List keys = keys_of(items.as_list(), call.get("attribute"), call.flag("case_sensitive"));
  Dict seen;
  List result;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    seen.set(keys[i], Value::none());
    if (seen.size() > result.size()) result.push_back(items.as_list()[i]);
  }
  return Value(std::move(result), Kind::Iterator);
}

// A filter or a test that an argument names, with the arguments that follow it.
class NamedBuiltin {
 public:
  NamedBuiltin(const Call& call, std::size_t position, std::string_view what,
               const Builtin* (*look_up)(std::string_view)) {
    const List& positional = call.arguments.positional;
    const std::string_view name = positional[position].as_string().view();
    builtin_ = look_up(name);
    if (builtin_ == nullptr) refuse("unknown {} {}", what, quote(name));
    for (std::size_t i = position + 1; i < positional.size(); ++i) arguments_.positional.push_back(positional[i]);
    for (const auto& [key, value] : call.arguments.named) arguments_.named.set(key, value);
  }

  Value operator()(const Value& item) const { return (*builtin_)(item, arguments_); }

 private:
  const Builtin* builtin_;
  Arguments arguments_;
};

Value map(const Call& call) {
  // map('map', 'map', ...) over a string recurses once for each argument.
  check_depth(static_cast<int>(std::min<std::size_t>(call.arguments.positional.size(), INT32_MAX)), kMaxSyntaxDepth);
  List result;
  if (!call.self.truth()) return Value(std::move(result), Kind::Iterator);
  const Value items = iterate(call.self);
  if (call.arguments.positional.empty()) {
    const List path = parse_path(call.required("attribute"));
    const Value otherwise = call.get("default");
    for (const Value& item : items.as_list()) result.push_back(follow(item, path, otherwise));
  } else {
    const NamedBuiltin filter(call, 0, "filter", find_filter);
    for (const Value& item : items.as_list()) result.push_back(filter(item));
  }
  return Value(std::move(result), Kind::Iterator);
}

template <bool keeps_matches, bool by_attribute>
Value select(const Call& call) {
  List result;
  if (!call.self.truth()) return Value(std::move(result), Kind::Iterator);
  const List& positional = call.arguments.positional;
  if (by_attribute && positional.empty()) refuse("the name of an attribute is missing");
  const List path = by_attribute ? parse_path(positional[0]) : List();
  constexpr std::size_t kTestPosition = by_attribute ? 1 : 0;
  std::optional<NamedBuiltin> test;
  if (positional.size() > kTestPosition) test.emplace(call, kTestPosition, "test", find_test);
  const Value items = iterate(call.self);
  for (const Value& item : items.as_list()) {
    const Value subject = follow(item, path);
    if ((test ? (*test)(subject) : subject).truth() == keeps_matches) result.push_back(item);
  }
  return Value(std::move(result), Kind::Iterator);
}

template <int index>
Value end_item(const Call& call) {
  if (call.self.is_string()) return get_item(call.self, Value::integer(index));
  const Value items = iterate(call.self);
  const List& list = items.as_list();
  return list.empty() ? Value() : list[index == 0 ? 0 : list.size() - 1];
}

Value to_list(const Call& call) {
  return call.self.is(Kind::List) ? call.self : Value(iterate(call.self).take_list());
}

Value reverse(const Call& call) {
  const auto backwards = [](const Value& sequence) {
    return get_slice(sequence, Value::none(), Value::none(), Value::integer(-1));
  };
  if (call.self.is_string()) return backwards(call.self);
  // Python cannot walk a generator backwards, so Jinja2 makes a list of that.
  return Value(backwards(to_list(call)).take_list(), call.self.is(Kind::Iterator) ? Kind::List : Kind::Iterator);
}

Value sum(const Call& call) {
  Value total = call.get("start", Value::integer(0));
  for (const Value& item : attributes_of(call)) total = calculate(Operator::Add, std::move(total), item);
  return total;
}

Value batch(const Call& call) {
  const auto size = static_cast<std::size_t>(call.required("linecount").as_integer());
  const Value fill = call.get("fill_with");
  const Value items = iterate(call.self);
  List rows;
  List row;
  for (const Value& item : items.as_list()) {
    if (row.size() == size) rows.push_back(Value(std::exchange(row, List())));
    row.push_back(item);
  }
  while (!row.empty() && !fill.is_none() && row.size() < size) row.push_back(fill);
  if (!row.empty()) rows.push_back(Value(std::move(row)));
  return Value(std::move(rows), Kind::Iterator);
}

Value items(const Call& call) {
  return Value(call.self.is_undefined() ? List() : items_of(call.self.as_dict()), Kind::Iterator);
}

Value join_items(const Call& call) {
  return Value(join(attributes_of(call), to_string(call.get("d", Value())).as_string()));
}

Value count(const Call& call) {
  return Value::integer(static_cast<std::int64_t>(length(call.self)));
}

constexpr Builtin kSequenceFilters[] = {
    {"batch", "linecount fill_with", batch},
    {"count", "", count},
    {"dictsort", "case_sensitive by reverse", dictsort},
    {"first", "", end_item<0>},
    {"items", "", items},
    {"join", "d attribute", join_items},
    {"last", "", end_item<-1>},
    {"length", "", count},
    {"list", "", to_list},
    {"map", "*", map},
    {"max", "case_sensitive attribute", extreme<Operator::Greater>},
    {"min", "case_sensitive attribute", extreme<Operator::Less>},
    {"reject", "*", select<false, false>},
    {"rejectattr", "*", select<false, true>},
    {"reverse", "", reverse},
    {"select", "*", select<true, false>},
    {"selectattr", "*", select<true, true>},
    {"sort", "reverse case_sensitive attribute", sort},
    {"sum", "attribute start", sum},
    {"unique", "case_sensitive attribute", unique},
};

}  // namespace

const Builtin* find_sequence_filter(std::string_view name) {
  return find_builtin(kSequenceFilters, name);
}

}  // namespace tickwise::jinja
