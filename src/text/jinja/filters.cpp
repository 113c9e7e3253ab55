// The filters that work on one string or number.

#include <cmath>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/json.h"
#include "text/jinja/numbers.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace tickwise::jinja {
namespace {

using Kind = Value::Kind;

template <Case target>
Value with_case(const Call& call) {
  return Value(change_case(to_string(call.self).as_string(), target));
}

Value with_default(const Call& call) {
  const bool is_missing = call.self.is_undefined() || (call.flag("boolean") && !call.self.truth());
  return is_missing ? call.get("default_value", Value::text("")) : call.self;
}

String indentation(const Value& width) {
  return width.is_string() ? width.as_string().substring(0) : repeated(String(" "), width.as_integer());
}

Value indent(const Call& call) {
  const String prefix = indentation(call.get("width", Value::integer(4)));
  const bool indents_first = call.flag("first");
  const bool indents_blank = call.flag("blank");
  String text = call.self.as_string().substring(0);
  text.append("\n");
  const List lines = split_lines(text, false);
  String result;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) result.append("\n", text.origin());
    if (i == 0 ? indents_first : indents_blank || lines[i].truth()) result.append(prefix);
    result.append(lines[i].as_string());
  }
  return Value(std::move(result));
}

Value tojson(const Call& call) {
  JsonStyle style{.ensure_ascii = call.flag("ensure_ascii"), .sort_keys = call.flag("sort_keys")};
  if (const Value width = call.get("indent"); !width.is_none()) style.indent = indentation(width);
  if (const Value separators = call.get("separators"); separators.is_none()) {
    style.item_separator.append(style.indent ? "," : ", ");
    style.key_separator.append(": ");
  } else {
    if (separators.as_list().size() != 2) refuse("tojson needs two separators");
    style.item_separator.append(separators.as_list()[0].as_string());
    style.key_separator.append(separators.as_list()[1].as_string());
  }
  return Value(to_json(call.self, style));
}

Value format(const Call& call) {
  const Arguments& arguments = call.arguments;
  List positional;
  positional.append(arguments.positional);
  Dict named;
  for (const auto& [name, value] : arguments.named) named.set(name, value);
  const Value values = named.empty() ? Value(std::move(positional), Kind::Tuple) : Value(std::move(named));
  return Value(format_percent(to_string(call.self).as_string(), values));
}

Value replace_text(const Call& call) {
  return Value(replace(to_string(call.self).as_string(), to_string(call.required("old")).as_string(),
                       to_string(call.required("new")).as_string(), call.integer("count", -1)));
}

Value center(const Call& call) {
  return Value(pad(to_string(call.self).as_string(), call.integer("width", 80), String(" "), Side::Both));
}

std::optional<double> real_of(const Value& value) {
  value.require_defined();
  if (value.is_string()) return parse_real(value.as_string().view());
  return value.is_number() ? std::optional(value.as_real()) : std::nullopt;
}

Value to_integer(const Call& call) {
  if (call.self.is_integral()) return Value::integer(call.self.as_integer());
  if (call.self.is_string()) {
    if (const auto exact = parse_integer(call.self.as_string().view(), call.integer("base", 10))) {
      return Value::integer(*exact);
    }
  }
  const std::optional<double> real = real_of(call.self);
  return real && std::isfinite(*real) ? Value::integer(truncate(*real)) : call.get("default", Value::integer(0));
}

Value to_real(const Call& call) {
  const std::optional<double> real = real_of(call.self);
  return real ? Value::real(*real) : call.get("default", Value::real(0));
}

Value absolute(const Call& call) {
  if (!call.self.is_integral()) return Value::real(std::abs(call.self.as_real()));
  return call.self.as_integer() < 0 ? negate(call.self) : Value::integer(call.self.as_integer());
}

Value round_number(const Call& call) {
  constexpr std::int64_t kMaxDigits = 300;
  const std::int64_t digits = call.integer("precision", 0);
  if (digits < -kMaxDigits || digits > kMaxDigits) refuse("a precision is beyond the limit of {} digits", kMaxDigits);
  const Value method = call.get("method", Value::text("common"));
  const std::string_view name = method.as_string().view();
  const double value = call.self.as_real();
  const double scale = std::pow(10.0, static_cast<double>(digits));
  if (name == "ceil") return Value::real(std::ceil(value * scale) / scale);
  if (name == "floor") return Value::real(std::floor(value * scale) / scale);
  if (name != "common") refuse("the method of round must be common, ceil or floor");
  if (digits < 0) {
    const double unit = std::pow(10.0, static_cast<double>(-digits));
    const double rounded = std::nearbyint(value / unit) * unit;
    return call.self.is_integral() ? Value::integer(truncate(rounded)) : Value::real(rounded);
  }
  if (call.self.is_integral()) return Value::integer(call.self.as_integer());
  // Through decimal text, since scaling would round twice: 2.675 is just under its half.
  return Value::real(parse_real(fmt::format("{:.{}f}", value, digits)).value_or(value));
}

constexpr Builtin kFilters[] = {
    {"abs", "", absolute},
    {"capitalize", "", with_case<Case::Capitalized>},
    {"center", "width", center},
    {"d", "default_value boolean", with_default},
    {"default", "default_value boolean", with_default},
    {"e", "", [](const Call& call) { return escape_html(call.self); }},
    {"escape", "", [](const Call& call) { return escape_html(call.self); }},
    {"float", "default", to_real},
    {"format", "*", format},
    {"indent", "width first blank", indent},
    {"int", "default base", to_integer},
    {"lower", "", with_case<Case::Lower>},
    {"replace", "old new count", replace_text},
    {"round", "precision method", round_number},
    {"safe", "", [](const Call& call) { return Value(to_string(call.self).take_string(), Kind::Markup); }},
    {"string", "", [](const Call& call) { return to_string(call.self); }},
    {"title", "", with_case<Case::TitleWords>},
    {"tojson", "ensure_ascii indent separators sort_keys", tojson},
    {"trim", "chars", [](const Call& call) { return strip(to_string(call.self), call.get("chars"), Side::Both); }},
    {"upper", "", with_case<Case::Upper>},
};

}  // namespace

const Builtin* find_filter(std::string_view name) {
  const Builtin* filter = find_builtin(kFilters, name);
  return filter != nullptr ? filter : find_sequence_filter(name);
}

}  // namespace tickwise::jinja
