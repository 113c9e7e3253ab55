// What may follow `is`.

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

namespace tickwise::jinja {
namespace {

using Kind = Value::Kind;

template <Kind... kinds>
Value is_one_of(const Call& call) {
  return Value::boolean((call.self.is(kinds) || ...));
}

template <Operator op>
Value compares(const Call& call) {
  return Value::boolean(compare(op, call.self, call.required("other")));
}

template <bool wanted>
Value is_boolean(const Call& call) {
  return Value::boolean(call.self.is_same(Value::boolean(wanted)));
}

Value leaves(const Value& dividend, const Value& divisor, int remainder) {
  return Value::boolean(equal(calculate(Operator::Modulo, dividend, divisor), Value::integer(remainder)));
}

Value ask_string(const Value& value, std::string_view method) {
  const Value text = to_string(value);
  return (*find_method(text, method))(text, {});
}

// Jinja2's undefined value has a length, items and a call operator, so it passes the tests for those.
bool is_sequence(const Value& value) {
  return value.is_undefined() || value.is_string() || value.is(Kind::Dict) ||
         (value.has_items() && !value.is(Kind::Iterator));
}

constexpr Builtin kTests[] = {
    {"defined", "", [](const Call& call) { return Value::boolean(!call.self.is_undefined()); }},
    {"undefined", "", is_one_of<Kind::Undefined>},
    {"none", "", is_one_of<Kind::None>},
    {"boolean", "", is_one_of<Kind::Boolean>},
    {"true", "", is_boolean<true>},
    {"false", "", is_boolean<false>},
    {"integer", "", is_one_of<Kind::Integer>},
    {"float", "", is_one_of<Kind::Float>},
    {"number", "", is_one_of<Kind::Boolean, Kind::Integer, Kind::Float>},
    {"string", "", is_one_of<Kind::String, Kind::Markup>},
    {"escaped", "", is_one_of<Kind::Markup>},
    {"mapping", "", is_one_of<Kind::Dict>},
    {"callable", "", is_one_of<Kind::Function, Kind::Loop, Kind::Undefined>},
    {"sequence", "", [](const Call& call) { return Value::boolean(is_sequence(call.self)); }},
    {"iterable", "", [](const Call& call) { return Value::boolean(is_sequence(call.self) || call.self.has_items()); }},
    {"sameas", "other", [](const Call& call) { return Value::boolean(call.self.is_same(call.required("other"))); }},
    {"odd", "", [](const Call& call) { return leaves(call.self, Value::integer(2), 1); }},
    {"even", "", [](const Call& call) { return leaves(call.self, Value::integer(2), 0); }},
    {"divisibleby", "num", [](const Call& call) { return leaves(call.self, call.required("num"), 0); }},
    {"lower", "", [](const Call& call) { return ask_string(call.self, "islower"); }},
    {"upper", "", [](const Call& call) { return ask_string(call.self, "isupper"); }},
    {"in", "other", compares<Operator::In>},
    {"==", "other", compares<Operator::Equal>},
    {"eq", "other", compares<Operator::Equal>},
    {"equalto", "other", compares<Operator::Equal>},
    {"!=", "other", compares<Operator::NotEqual>},
    {"ne", "other", compares<Operator::NotEqual>},
    {"<", "other", compares<Operator::Less>},
    {"lt", "other", compares<Operator::Less>},
    {"lessthan", "other", compares<Operator::Less>},
    {"<=", "other", compares<Operator::LessEqual>},
    {"le", "other", compares<Operator::LessEqual>},
    {">", "other", compares<Operator::Greater>},
    {"gt", "other", compares<Operator::Greater>},
    {"greaterthan", "other", compares<Operator::Greater>},
    {">=", "other", compares<Operator::GreaterEqual>},
    {"ge", "other", compares<Operator::GreaterEqual>},
};

}  // namespace

const Builtin* find_test(std::string_view name) {
  return find_builtin(kTests, name);
}

}  // namespace tickwise::jinja
