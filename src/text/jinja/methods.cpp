// The methods of Python's strings, lists and dicts. As in Jinja2's immutable sandbox, none changes its object.

#include <utf8proc.h>

#include <algorithm>

#include "base/error.h"
#include "base/utf8.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace tickwise::jinja {
namespace {

using Kind = Value::Kind;

const String& text_of(const Call& call) {
  return call.self.as_string();
}

// The part of the string between the arguments `start` and `end`.
Value window(const Call& call) {
  if (call.find("start") == nullptr) return call.self;
  return get_slice(call.self, call.get("start"), call.get("end"), Value::none());
}

template <Side side>
bool has_affix(std::string_view text, std::string_view affix) {
  Budget::spend_bytes(affix.size() + sizeof(Value));
  return side == Side::Left ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side side>
Value ends_in(const Call& call) {
  const Value text = window(call);
  const auto matches = [&](const Value& one) {
    return has_affix<side>(text.as_string().view(), one.as_string().view());
  };
  const Value& affix = call.required("affix");
  if (!affix.is(Kind::Tuple)) return Value::boolean(matches(affix));
  return Value::boolean(std::any_of(affix.as_list().begin(), affix.as_list().end(), matches));
}

template <Side side>
Value without_affix(const Call& call) {
  const String& text = text_of(call);
  const std::string_view affix = call.string("affix").view();
  if (!has_affix<side>(text.view(), affix)) return call.self;
  return Value(side == Side::Left ? text.substring(affix.size()) : text.substring(0, text.size() - affix.size()));
}

template <Side from>
std::size_t find_from(std::string_view text, std::string_view part) {
  return from == Side::Left ? find(text, part) : find_last(text, part);
}

template <Side from, bool must_exist>
Value position(const Call& call) {
  const Value part = window(call);
  const std::string_view text = part.as_string().view();
  const std::size_t at = find_from<from>(text, call.string("sub").view());
  if (at == String::kEnd && must_exist) refuse("the substring is not found");
  if (at == String::kEnd) return Value::integer(-1);
  const Value skipped = get_slice(call.self, Value::none(), Value::integer(call.integer("start", 0)), Value::none());
  return Value::integer(static_cast<std::int64_t>(length(skipped) + count_characters(text.substr(0, at))));
}

Value count_parts(const Call& call) {
  const Value whole = window(call);
  const std::string_view text = whole.as_string().view();
  const std::string_view part = call.string("sub").view();
  if (part.empty()) return Value::integer(static_cast<std::int64_t>(count_characters(text)) + 1);
  std::int64_t count = 0;
  for (std::size_t at = find(text, part); at != String::kEnd; at = find(text, part, at + part.size())) {
    Budget::spend_characters(1);
    ++count;
  }
  return Value::integer(count);
}

template <Side from>
Value partition(const Call& call) {
  const String& text = text_of(call);
  const std::string_view separator = call.string("sep").view();
  if (separator.empty()) refuse("the separator is empty");
  const std::size_t at = find_from<from>(text.view(), separator);
  const std::size_t missing_at = from == Side::Left ? text.size() : 0;
  const std::size_t begin = at == String::kEnd ? missing_at : at;
  const std::size_t end = at == String::kEnd ? missing_at : at + separator.size();
  List parts;
  parts.push_back(Value(text.substring(0, begin)));
  parts.push_back(Value(text.substring(begin, end)));
  parts.push_back(Value(text.substring(end)));
  return Value(std::move(parts), Kind::Tuple);
}

template <Side from>
Value split_text(const Call& call) {
  return Value(split(text_of(call), call.get("sep"), call.integer("maxsplit", -1), from));
}

template <Side side>
Value strip_text(const Call& call) {
  return strip(call.self, call.get("chars"), side);
}

template <Side side>
Value pad_text(const Call& call) {
  const Value fill = call.get("fillchar", Value::text(" "));
  if (length(fill) != 1) refuse("the fill must be one character");
  return Value(pad(text_of(call), call.required("width").as_integer(), fill.as_string(), side));
}

Value fill_with_zeros(const Call& call) {
  const String& text = text_of(call);
  const std::int64_t sign_size = text.view().starts_with('-') || text.view().starts_with('+') ? 1 : 0;
  const std::int64_t width = std::max<std::int64_t>(call.required("width").as_integer(), 0) - sign_size;
  String result = text.substring(0, sign_size);
  result.append(pad(text.substring(sign_size), width, String("0"), Side::Left));
  return Value(std::move(result));
}

template <Case target>
Value recased(const Call& call) {
  return Value(change_case(text_of(call), target));
}

Value join_strings(const Call& call) {
  const Value items = iterate(call.required("iterable"));
  for (const Value& item : items.as_list()) {
    if (!item.is_string()) item.refuse_as("a string");
  }
  return Value(join(items.as_list(), text_of(call)));
}

Value replace_parts(const Call& call) {
  return Value(replace(text_of(call), call.string("old"), call.string("new"), call.integer("count", -1)));
}

// A set of Unicode's general categories.
using Categories = std::uint32_t;
constexpr Categories kUpper = 1U << UTF8PROC_CATEGORY_LU;
constexpr Categories kLower = 1U << UTF8PROC_CATEGORY_LL;
constexpr Categories kCased = kUpper | kLower | 1U << UTF8PROC_CATEGORY_LT;
constexpr Categories kLetters = kCased | 1U << UTF8PROC_CATEGORY_LM | 1U << UTF8PROC_CATEGORY_LO;
constexpr Categories kDigits = 1U << UTF8PROC_CATEGORY_ND;
constexpr Categories kNumbers = kDigits | 1U << UTF8PROC_CATEGORY_NL | 1U << UTF8PROC_CATEGORY_NO;

// Whether the string has characters among `considered`, and all of those are `wanted`.
template <Categories wanted, Categories considered = ~0U>
Value consists_of(const Call& call) {
  const std::string_view text = text_of(call).view();
  Categories found = 0;
  for (std::size_t at = 0; at < text.size(); at = next_character(text, at)) {
    found |= 1U << utf8proc_category(static_cast<utf8proc_int32_t>(decode_utf8(text.substr(at)).code_point));
  }
  found &= considered;
  return Value::boolean(found != 0 && (found & ~wanted) == 0);
}

Value is_all_space(const Call& call) {
  return Value::boolean(call.self.truth() && strip_spaces(text_of(call).view(), Side::Left).empty());
}

constexpr Builtin kStringMethods[] = {
    {"capitalize", "", recased<Case::Capitalized>},
    {"center", "width fillchar", pad_text<Side::Both>},
    {"count", "sub start end", count_parts},
    {"endswith", "affix start end", ends_in<Side::Right>},
    {"find", "sub start end", position<Side::Left, false>},
    {"format", "*", [](const Call& call) { return Value(format_braces(text_of(call), call.arguments)); }},
    {"index", "sub start end", position<Side::Left, true>},
    {"isalnum", "", consists_of<kLetters | kNumbers>},
    {"isalpha", "", consists_of<kLetters>},
    {"isdecimal", "", consists_of<kDigits>},
    {"isdigit", "", consists_of<kDigits>},
    {"islower", "", consists_of<kLower, kCased>},
    {"isnumeric", "", consists_of<kNumbers>},
    {"isspace", "", is_all_space},
    {"isupper", "", consists_of<kUpper, kCased>},
    {"join", "iterable", join_strings},
    {"ljust", "width fillchar", pad_text<Side::Right>},
    {"lower", "", recased<Case::Lower>},
    {"lstrip", "chars", strip_text<Side::Left>},
    {"partition", "sep", partition<Side::Left>},
    {"removeprefix", "affix", without_affix<Side::Left>},
    {"removesuffix", "affix", without_affix<Side::Right>},
    {"replace", "old new count", replace_parts},
    {"rfind", "sub start end", position<Side::Right, false>},
    {"rindex", "sub start end", position<Side::Right, true>},
    {"rjust", "width fillchar", pad_text<Side::Left>},
    {"rpartition", "sep", partition<Side::Right>},
    {"rsplit", "sep maxsplit", split_text<Side::Right>},
    {"rstrip", "chars", strip_text<Side::Right>},
    {"split", "sep maxsplit", split_text<Side::Left>},
    {"splitlines", "keepends",
     [](const Call& call) { return Value(split_lines(text_of(call), call.flag("keepends"))); }},
    {"startswith", "affix start end", ends_in<Side::Left>},
    {"strip", "chars", strip_text<Side::Both>},
    {"title", "", recased<Case::Title>},
    {"upper", "", recased<Case::Upper>},
    {"zfill", "width", fill_with_zeros},
};

Value itself(const Call& call) {
  return call.self;
}

Value count_items(const Call& call) {
  const List& items = call.self.as_list();
  const Value& wanted = call.required("value");
  return Value::integer(std::count_if(items.begin(), items.end(), [&](const Value& v) { return equal(v, wanted); }));
}

Value index_of_item(const Call& call) {
  const List& items = call.self.as_list();
  const Value& wanted = call.required("value");
  const auto found = std::find_if(items.begin(), items.end(), [&](const Value& v) { return equal(v, wanted); });
  if (found == items.end()) refuse("the item is not in the list");
  return Value::integer(found - items.begin());
}

constexpr Builtin kListMethods[] = {
    {"copy", "", itself},
    {"count", "value", count_items},
    {"index", "value", index_of_item},
};

Value get_entry(const Call& call) {
  const Value* value = call.self.as_dict().find(call.required("key"));
  return value != nullptr ? *value : call.get("default");
}

Value values(const Call& call) {
  List result;
  for (const auto& entry : call.self.as_dict()) result.push_back(entry.second);
  return Value(std::move(result), Kind::View);
}

constexpr Builtin kDictMethods[] = {
    {"copy", "", itself},
    {"get", "key default", get_entry},
    {"items", "", [](const Call& call) { return Value(items_of(call.self.as_dict()), Kind::View); }},
    {"keys", "", [](const Call& call) { return Value(iterate(call.self).take_list(), Kind::View); }},
    {"values", "", values},
};

Value cycle(const Call& call) {
  const List& choices = call.arguments.positional;
  if (choices.empty()) refuse("cycle needs values");
  return choices[static_cast<std::size_t>(call.self.as_loop().index) % choices.size()];
}

constexpr Builtin kLoopMethods[] = {{"cycle", "*", cycle}};

}  // namespace

const Builtin* find_method(const Value& object, std::string_view name) {
  if (object.is_string()) return find_builtin(kStringMethods, name);
  if (object.is(Kind::List) || object.is(Kind::Tuple)) return find_builtin(kListMethods, name);
  if (object.is(Kind::Dict)) return find_builtin(kDictMethods, name);
  return object.is(Kind::Loop) ? find_builtin(kLoopMethods, name) : nullptr;
}

}  // namespace tickwise::jinja
