#include "text/jinja/operators.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <compare>

#include "base/error.h"
#include "text/jinja/format.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace tickwise::jinja {
namespace {

using Kind = Value::Kind;

[[noreturn]] void refuse_operands(Operator op, const Value& left, const Value& right) {
  static constexpr std::array<std::string_view, 16> kSymbols = {"+",  "-",  "~", "*",  "/", "//", "%",  "**",
                                                                "==", "!=", "<", "<=", ">", ">=", "in", "not in"};
  left.require_defined();
  right.require_defined();
  refuse("cannot apply '{}' to {} and {}", kSymbols[static_cast<std::size_t>(op)], left.type_name(), right.type_name());
}

void refuse_overflow(bool overflowed) {
  if (overflowed) refuse("an integer is beyond the limit of 64 bits");
}

std::int64_t power(std::int64_t base, std::int64_t exponent) {
  std::int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) refuse_overflow(__builtin_mul_overflow(result, base, &result));
    if (exponent > 1) refuse_overflow(__builtin_mul_overflow(base, base, &base));
  }
  return result;
}

std::int64_t calculate_integers(Operator op, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  switch (op) {
    case Operator::Add:
      refuse_overflow(__builtin_add_overflow(a, b, &result));
      return result;
    case Operator::Subtract:
      refuse_overflow(__builtin_sub_overflow(a, b, &result));
      return result;
    case Operator::Multiply:
      refuse_overflow(__builtin_mul_overflow(a, b, &result));
      return result;
    case Operator::Power:
      return power(a, b);
    default:
      break;
  }
  // The smallest integer divided by -1 traps, and so does the remainder of that.
  if (b == -1) return op == Operator::Modulo ? 0 : calculate_integers(Operator::Subtract, 0, a);
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  if (op == Operator::Modulo) return a % b + (rounded_up ? b : 0);
  return a / b - (rounded_up ? 1 : 0);
}

double floored_remainder(double a, double b) {
  const double remainder = std::fmod(a, b);
  if (remainder == 0) return std::copysign(0.0, b);
  return (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

double calculate_reals(Operator op, double a, double b) {
  switch (op) {
    case Operator::Add:
      return a + b;
    case Operator::Subtract:
      return a - b;
    case Operator::Multiply:
      return a * b;
    case Operator::Divide:
      return a / b;
    case Operator::FloorDivide:
      return std::round((a - floored_remainder(a, b)) / b);
    case Operator::Modulo:
      return floored_remainder(a, b);
    default:
      return std::pow(a, b);
  }
}

Value calculate_numbers(Operator op, const Value& left, const Value& right) {
  const bool divides = op == Operator::Divide || op == Operator::FloorDivide || op == Operator::Modulo;
  const bool inverts = op == Operator::Power && right.as_real() < 0;
  if ((divides && !right.truth()) || (inverts && !left.truth())) refuse("division by zero");
  if (left.is_integral() && right.is_integral() && op != Operator::Divide && !inverts) {
    return Value::integer(calculate_integers(op, left.as_integer(), right.as_integer()));
  }
  return Value::real(calculate_reals(op, left.as_real(), right.as_real()));
}

bool is_list_or_tuple(const Value& value) {
  return value.is(Kind::List) || value.is(Kind::Tuple);
}

Value concatenate(Value left, const Value& right, Kind kind) {
  String text = left.is_string() ? std::move(left).take_string() : String();
  // NOLINTNEXTLINE(bugprone-use-after-move): a value that was taken from keeps its kind.
  if (!left.is_string()) print(text, left);
  print(text, right);
  return Value(std::move(text), kind);
}

Value repeat(const Value& sequence, std::int64_t count) {
  if (!sequence.truth()) return sequence;
  if (sequence.is_string()) return Value(repeated(sequence.as_string(), count));
  List items;
  for (; count > 0; --count) items.append(sequence.as_list());
  return Value(std::move(items), sequence.kind());
}

std::partial_ordering order(Operator op, const Value& left, const Value& right) {
  Budget::spend_steps();
  if (left.is_integral() && right.is_integral()) return left.as_integer() <=> right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() <=> right.as_real();
  if (left.is_string() && right.is_string()) {
    Budget::spend_bytes(std::min(left.as_string().size(), right.as_string().size()));
    return left.as_string().view() <=> right.as_string().view();
  }
  if (!is_list_or_tuple(left) || left.kind() != right.kind()) refuse_operands(op, left, right);
  const List& a = left.as_list();
  const List& b = right.as_list();
  const auto [in_a, in_b] = std::mismatch(a.begin(), a.end(), b.begin(), b.end(), equal);
  return in_a == a.end() || in_b == b.end() ? a.size() <=> b.size() : order(op, *in_a, *in_b);
}

bool contains(const Value& container, const Value& item) {
  if (container.is_undefined()) return false;
  if (container.is(Kind::Dict)) return container.as_dict().find(item) != nullptr;
  if (container.is_string() && item.is_string()) {
    return find(container.as_string().view(), item.as_string().view()) != String::kEnd;
  }
  if (!container.has_items()) refuse_operands(Operator::In, item, container);
  const List& items = container.as_list();
  return std::any_of(items.begin(), items.end(), [&](const Value& other) { return equal(other, item); });
}

}  // namespace

Value calculate(Operator op, Value left, const Value& right) {
  if (op == Operator::Concatenate) return concatenate(std::move(left), right, Kind::String);
  if (left.is_number() && right.is_number()) return calculate_numbers(op, left, right);
  if (op == Operator::Add && left.is_string() && right.is_string()) {
    if (left.is(Kind::String) && right.is(Kind::String)) return concatenate(std::move(left), right, Kind::String);
    return concatenate(escape_html(left), escape_html(right), Kind::Markup);
  }
  if (op == Operator::Add && is_list_or_tuple(left) && left.kind() == right.kind()) {
    List items = std::move(left).take_list();
    items.append(right.as_list());
    return Value(std::move(items), right.kind());
  }
  if (op == Operator::Multiply) {
    if ((left.is_string() || is_list_or_tuple(left)) && right.is_integral()) return repeat(left, right.as_integer());
    if ((right.is_string() || is_list_or_tuple(right)) && left.is_integral()) return repeat(right, left.as_integer());
  }
  if (op == Operator::Modulo && left.is_string()) return Value(format_percent(left.as_string(), right));
  refuse_operands(op, left, right);
}

bool compare(Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::Equal:
      return equal(left, right);
    case Operator::NotEqual:
      return !equal(left, right);
    case Operator::Less:
      return std::is_lt(order(op, left, right));
    case Operator::LessEqual:
      return std::is_lteq(order(op, left, right));
    case Operator::Greater:
      return std::is_gt(order(op, left, right));
    case Operator::GreaterEqual:
      return std::is_gteq(order(op, left, right));
    default:
      return contains(right, left) == (op == Operator::In);
  }
}

bool equal(const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) return std::is_eq(order(Operator::Equal, left, right));
  Budget::spend_steps();
  if (left.is_same(right)) return true;
  if (left.is_string() && right.is_string()) {
    return left.as_string().size() == right.as_string().size() && std::is_eq(order(Operator::Equal, left, right));
  }
  if (left.kind() != right.kind()) return false;
  if (left.has_items()) {
    const List& a = left.as_list();
    const List& b = right.as_list();
    return std::equal(a.begin(), a.end(), b.begin(), b.end(), equal);
  }
  if (!left.is(Kind::Dict)) return left.is_undefined();
  const Dict& a = left.as_dict();
  const Dict& b = right.as_dict();
  return a.size() == b.size() && std::all_of(a.begin(), a.end(), [&](const auto& entry) {
           const Value* other = b.find(entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

Value negate(const Value& value) {
  if (value.is_integral()) return Value::integer(calculate_integers(Operator::Subtract, 0, value.as_integer()));
  return Value::real(-value.as_real());
}

}  // namespace tickwise::jinja
