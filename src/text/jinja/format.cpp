#include "text/jinja/format.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/jinja/numbers.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace tickwise::jinja {
namespace {

constexpr std::int64_t kMaxFloatDigits = 500;

// How to write one value.
struct Specification {
  char fill = ' ';
  char align = 0;  // '<', '>', '^', or '=' for a fill between the sign and the digits.
  char sign = 0;
  std::int64_t width = 0;
  std::int64_t precision = -1;
  char type = 0;
};

// Takes the next character if it is one of `choices`. Else returns 0.
char take(std::string_view& rest, std::string_view choices) {
  if (rest.empty() || choices.find(rest.front()) == String::kEnd) return 0;
  const char taken = rest.front();
  rest.remove_prefix(1);
  return taken;
}

std::int64_t take_number(std::string_view& rest) {
  std::int64_t number = 0;
  while (const char digit = take(rest, "0123456789")) {
    number = number * 10 + (digit - '0');
    if (number > INT32_MAX) refuse("a number in a format is too large");
  }
  return number;
}

void take_sizes(std::string_view& rest, Specification& spec) {
  spec.width = take_number(rest);
  if (take(rest, ".") != 0) spec.precision = take_number(rest);
}

std::string number_text(const Value& value, const Specification& spec) {
  if (std::string_view("dxXob").find(spec.type) != String::kEnd) {
    return fmt::format(fmt::runtime(fmt::format("{{:{}}}", spec.type)), value.as_integer());
  }
  if (spec.type == 0 && spec.precision < 0) return std::string(to_string(value).as_string().view());
  if (spec.precision > kMaxFloatDigits) refuse("a precision is above the limit of {} digits", kMaxFloatDigits);
  const std::int64_t precision = spec.precision < 0 ? 6 : spec.precision;
  Budget::spend_steps(kMaxFloatDigits / 8);
  return fmt::format(fmt::runtime(fmt::format("{{:.{}{}}}", precision, spec.type == 0 ? 'g' : spec.type)),
                     value.as_real());
}

// `origin` is the pattern's: it chooses the fill and the form of a number.
void write(String& out, const Value& value, Specification spec, Origin origin) {
  String text;
  if (spec.type == 's' || spec.type == 'r' || (spec.type == 0 && !value.is_number())) {
    (spec.type == 'r' ? print_repr : print)(text, value);
    if (spec.precision >= 0) text = text.substring(0, offset_of_character(text.view(), spec.precision));
    if (spec.align == 0) spec.align = '<';
  } else {
    std::string number = number_text(value, spec);
    const bool negative = number.front() == '-';
    if (!negative && spec.sign != 0) number.insert(0, 1, spec.sign);
    const std::size_t sign_size = spec.align == '=' && (negative || spec.sign != 0) ? 1 : 0;
    out.append(std::string_view(number).substr(0, sign_size), origin);
    text.append(std::string_view(number).substr(sign_size), origin);
    spec.width -= static_cast<std::int64_t>(sign_size);
  }
  const String fill(std::string_view(&spec.fill, 1), origin);
  if (spec.align == '^') {
    const auto length = static_cast<std::int64_t>(count_characters(text.view()));
    text = pad(text, length + (spec.width - length) / 2, fill, Side::Left);
  }
  out.append(pad(text, spec.width, fill, spec.align == '<' || spec.align == '^' ? Side::Right : Side::Left));
}

Specification take_percent_specification(std::string_view& rest) {
  Specification spec{.align = '>'};
  while (const char flag = take(rest, "-0+ ")) {
    if (flag == '-') spec.align = '<';
    if (flag == '0' && spec.align == '>') spec.align = '=';
    if (flag == '+' || (flag == ' ' && spec.sign == 0)) spec.sign = flag;
  }
  take_sizes(rest, spec);
  spec.type = take(rest, "srdixXofFeEgG");
  if (spec.type == 0) refuse("unsupported conversion in a % format");
  if (spec.type == 'i') spec.type = 'd';
  if (spec.align == '=' && spec.type != 's' && spec.type != 'r') spec.fill = '0';
  return spec;
}

Specification parse_brace_specification(std::string_view rest) {
  Specification spec;
  if (rest.size() >= 2 && std::string_view("<>^=").find(rest[1]) != String::kEnd) {
    spec.fill = rest.front();
    rest.remove_prefix(1);
  }
  spec.align = take(rest, "<>^=");
  spec.sign = take(rest, "+ ");
  if (take(rest, "0") != 0) {
    spec.fill = '0';
    if (spec.align == 0) spec.align = '=';
  }
  take_sizes(rest, spec);
  spec.type = take(rest, "sdxXobfFeEgG");
  if (!rest.empty()) refuse("unsupported specification in a format");
  return spec;
}

// Copies the pattern up to the next of `marks`, and takes that mark. Returns 0 at the pattern's end.
char copy_until(String& out, const String& pattern, std::string_view& rest, std::string_view marks) {
  const std::size_t begin = pattern.size() - rest.size();
  rest.remove_prefix(std::min(rest.find_first_of(marks), rest.size()));
  out.append(pattern, begin, pattern.size() - rest.size());
  return take(rest, marks);
}

std::string_view take_until(std::string_view& rest, char closer) {
  const std::size_t end = rest.find(closer);
  if (end == String::kEnd) refuse("a format lacks a '{}'", closer);
  const std::string_view taken = rest.substr(0, end);
  rest.remove_prefix(end + 1);
  return taken;
}

const Value& named_value(const Dict& values, std::string_view name) {
  const Value* value = values.find(name);
  if (value == nullptr) refuse("a format names a value that is not given");
  return *value;
}

const Value& value_at(const List& values, std::size_t index) {
  if (index >= values.size()) refuse("a format needs more values than are given");
  return values[index];
}

}  // namespace

String format_percent(const String& pattern, const Value& values) {
  Budget::spend_characters(pattern.size());
  List single;
  single.push_back(values);
  const List& positional = values.is(Value::Kind::Tuple) ? values.as_list() : single;
  String out;
  std::size_t used = 0;
  for (std::string_view rest = pattern.view(); copy_until(out, pattern, rest, "%") != 0;) {
    if (take(rest, "%") != 0) {
      out.append("%", pattern.origin());
      continue;
    }
    Value value =
        take(rest, "(") != 0 ? named_value(values.as_dict(), take_until(rest, ')')) : value_at(positional, used++);
    const Specification spec = take_percent_specification(rest);
    if (spec.type == 'd' && value.is(Value::Kind::Float)) value = Value::integer(truncate(value.as_real()));
    write(out, value, spec, pattern.origin());
  }
  if (used < positional.size() && !values.is(Value::Kind::Dict)) refuse("a format is given more values than it uses");
  return out;
}

String format_braces(const String& pattern, const Arguments& arguments) {
  Budget::spend_characters(pattern.size());
  String out;
  std::size_t used = 0;
  std::string_view rest = pattern.view();
  while (const char brace = copy_until(out, pattern, rest, "{}")) {
    if (take(rest, {&brace, 1}) != 0) {
      out.append({&brace, 1}, pattern.origin());
      continue;
    }
    if (brace == '}') refuse("a format has a single '}}'");
    std::string_view field = take_until(rest, '}');
    std::string_view name = field.substr(0, field.find_first_of("!:"));
    field.remove_prefix(name.size());
    Value value;
    if (name.find_first_not_of("0123456789") != String::kEnd) {
      value = named_value(arguments.named, name);
    } else {
      value = value_at(arguments.positional, name.empty() ? used++ : take_number(name));
    }
    const char conversion = take(field, "!") != 0 ? take(field, "rs") : '\0';
    take(field, ":");
    Specification spec = parse_brace_specification(field);
    if (conversion != 0) spec.type = conversion;
    write(out, value, spec, pattern.origin());
  }
  return out;
}

}  // namespace tickwise::jinja
