#include "text/jinja/expression_parser.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/numbers.h"

namespace tickwise::jinja {
namespace {

struct BinaryOperator {
  std::size_t level;  // A higher one binds more tightly.
  std::string_view word;
  Operator op;
};

constexpr std::size_t kComparisonLevel = 0;
constexpr std::size_t kUnaryLevel = 5;
constexpr BinaryOperator kBinaryOperators[] = {
    {0, "==", Operator::Equal},     {0, "!=", Operator::NotEqual},    {0, "<", Operator::Less},
    {0, "<=", Operator::LessEqual}, {0, ">", Operator::Greater},      {0, ">=", Operator::GreaterEqual},
    {0, "in", Operator::In},        {0, "not", Operator::NotIn},      {1, "+", Operator::Add},
    {1, "-", Operator::Subtract},   {2, "~", Operator::Concatenate},  {3, "*", Operator::Multiply},
    {3, "/", Operator::Divide},     {3, "//", Operator::FloorDivide}, {3, "%", Operator::Modulo},
    {4, "**", Operator::Power},
};

std::optional<Operator> take_operator(Cursor& cursor, std::size_t level) {
  for (const BinaryOperator& entry : kBinaryOperators) {
    if (entry.level != level || !cursor.accept(entry.word)) continue;
    if (entry.op == Operator::NotIn) cursor.expect("in");
    return entry.op;
  }
  return std::nullopt;
}

void add_operand(Expression& parent, Expression operand) {
  parent.depth = std::max(parent.depth, operand.depth + 1);
  check_depth(parent.depth, kMaxSyntaxDepth);
  parent.operands.push_back(std::move(operand));
}

}  // namespace

Expression ExpressionParser::node(Kind kind, Value value) const {
  return {.kind = kind, .line = cursor_.line(), .value = std::move(value)};
}

Expression ExpressionParser::wrap(Kind kind, Expression operand, Value value) const {
  Expression result = node(kind, std::move(value));
  add_operand(result, std::move(operand));
  return result;
}

Expression ExpressionParser::parse_expression() {
  const DepthGuard guard = cursor_.descend();
  Expression result = parse_or();
  while (cursor_.accept("if")) {
    result = wrap(Kind::Conditional, std::move(result));
    add_operand(result, parse_or());
    if (cursor_.accept("else")) add_operand(result, parse_expression());
  }
  return result;
}

Expression ExpressionParser::parse_tuple(bool with_conditional) {
  const auto parse_one = [&] { return with_conditional ? parse_expression() : parse_or(); };
  Expression first = parse_one();
  if (!cursor_.at(",")) return first;
  Expression tuple = wrap(Kind::Tuple, std::move(first));
  while (cursor_.accept(",")) {
    if (cursor_.at(")") || cursor_.at(Lexeme::Kind::TagEnd) || cursor_.at(Lexeme::Kind::OutputEnd)) break;
    add_operand(tuple, parse_one());
  }
  return tuple;
}

Expression ExpressionParser::parse_name() {
  Expression name = node(Kind::Name);
  name.value = Value::text(cursor_.expect(Lexeme::Kind::Name, "a name").text);
  return name;
}

Expression ExpressionParser::parse_logic(Kind kind, std::string_view word, Rule operand) {
  Expression first = (this->*operand)();
  if (!cursor_.at(word)) return first;
  Expression chain = wrap(kind, std::move(first));
  while (cursor_.accept(word)) add_operand(chain, (this->*operand)());
  return chain;
}

Expression ExpressionParser::parse_or() {
  return parse_logic(Kind::Or, "or", &ExpressionParser::parse_and);
}

Expression ExpressionParser::parse_and() {
  return parse_logic(Kind::And, "and", &ExpressionParser::parse_not);
}

Expression ExpressionParser::parse_not() {
  if (!cursor_.accept("not")) return parse_chain(kComparisonLevel);
  const DepthGuard guard = cursor_.descend();
  return wrap(Kind::Not, parse_not());
}

Expression ExpressionParser::parse_chain(std::size_t level) {
  if (level == kUnaryLevel) return parse_unary();
  Expression first = parse_chain(level + 1);
  std::optional<Operator> op = take_operator(cursor_, level);
  if (!op) return first;
  Expression chain = wrap(level == kComparisonLevel ? Kind::Comparison : Kind::Calculation, std::move(first));
  for (; op; op = take_operator(cursor_, level)) {
    chain.operators.push_back(*op);
    add_operand(chain, parse_chain(level + 1));
  }
  return chain;
}

Expression ExpressionParser::parse_unary() {
  Expression result = parse_signed();
  while (true) {
    if (cursor_.accept("|")) {
      result = parse_filters(std::move(result));
    } else if (cursor_.accept("is")) {
      result = parse_test(std::move(result));
    } else if (cursor_.at("(")) {
      result = parse_call(std::move(result));
    } else {
      return result;
    }
  }
}

Expression ExpressionParser::parse_signed() {
  if (!cursor_.at("-") && !cursor_.at("+")) return parse_postfix(parse_primary());
  const DepthGuard guard = cursor_.descend();
  const Kind kind = cursor_.take().text == "-" ? Kind::Negate : Kind::Plus;
  return wrap(kind, parse_signed());
}

Expression ExpressionParser::parse_primary() {
  if (cursor_.accept("true") || cursor_.accept("True")) return node(Kind::Literal, Value::boolean(true));
  if (cursor_.accept("false") || cursor_.accept("False")) return node(Kind::Literal, Value::boolean(false));
  if (cursor_.accept("none") || cursor_.accept("None")) return node(Kind::Literal, Value::none());
  if (cursor_.at(Lexeme::Kind::Name)) return parse_name();
  if (cursor_.at(Lexeme::Kind::Integer) || cursor_.at(Lexeme::Kind::Float)) return parse_number();
  if (cursor_.at(Lexeme::Kind::String)) {
    String text;
    while (cursor_.at(Lexeme::Kind::String)) text.append(cursor_.take().text);
    return node(Kind::Literal, Value(std::move(text)));
  }
  if (cursor_.accept("[")) return parse_collection(Kind::List, "]");
  if (cursor_.accept("{")) return parse_collection(Kind::Dict, "}");
  if (!cursor_.accept("(")) cursor_.refuse_here("an expression");
  Expression inner = cursor_.at(")") ? node(Kind::Tuple) : parse_tuple();
  cursor_.expect(")");
  return inner;
}

Expression ExpressionParser::parse_number() {
  const Lexeme& lexeme = cursor_.take();
  if (lexeme.kind == Lexeme::Kind::Float) {
    if (const auto real = parse_real(lexeme.text)) return node(Kind::Literal, Value::real(*real));
  } else if (const auto integer = parse_integer(lexeme.text, 0)) {
    return node(Kind::Literal, Value::integer(*integer));
  }
  refuse("invalid number {}", quote(lexeme.text));
}

Expression ExpressionParser::parse_collection(Kind kind, std::string_view closer) {
  Expression collection = node(kind);
  while (!cursor_.at(closer)) {
    add_operand(collection, parse_expression());
    if (kind == Kind::Dict) {
      cursor_.expect(":");
      add_operand(collection, parse_expression());
    }
    if (!cursor_.accept(",")) break;
  }
  cursor_.expect(closer);
  return collection;
}

Expression ExpressionParser::parse_postfix(Expression object) {
  while (true) {
    if (cursor_.at("(")) {
      object = parse_call(std::move(object));
    } else if (cursor_.accept("[")) {
      object = parse_subscript(std::move(object));
    } else if (!cursor_.accept(".")) {
      return object;
    } else if (cursor_.at(Lexeme::Kind::Integer)) {
      object = wrap(Kind::Item, std::move(object));
      add_operand(object, parse_number());
    } else {
      object = wrap(Kind::Attribute, std::move(object), parse_name().value);
    }
  }
}

Expression ExpressionParser::parse_subscript(Expression object) {
  const auto parse_bound = [&] {
    return cursor_.at(":") || cursor_.at("]") ? node(Kind::Literal, Value::none()) : parse_expression();
  };
  Expression result = wrap(Kind::Item, std::move(object));
  add_operand(result, cursor_.at(":") ? parse_bound() : parse_expression());
  if (cursor_.accept(":")) {
    result.kind = Kind::Slice;
    add_operand(result, parse_bound());
    cursor_.accept(":");
    add_operand(result, parse_bound());
  }
  cursor_.expect("]");
  return result;
}

Expression ExpressionParser::parse_call(Expression function) {
  Expression call = wrap(Kind::Call, std::move(function));
  parse_arguments(call);
  return call;
}

Expression ExpressionParser::parse_filters(Expression subject) {
  do {
    subject = wrap(Kind::Filter, std::move(subject));
    subject.value = parse_name().value;
    subject.builtin = find_filter(subject.value.as_string().view());
    if (cursor_.at("(")) parse_arguments(subject);
  } while (cursor_.accept("|"));
  return subject;
}

Expression ExpressionParser::parse_test(Expression subject) {
  const bool is_negated = cursor_.accept("not");
  Expression test = wrap(Kind::Test, std::move(subject));
  test.value = parse_name().value;
  test.builtin = find_test(test.value.as_string().view());
  const bool at_operand = cursor_.at(Lexeme::Kind::Name) || cursor_.at(Lexeme::Kind::String) ||
                          cursor_.at(Lexeme::Kind::Integer) || cursor_.at(Lexeme::Kind::Float) || cursor_.at("[") ||
                          cursor_.at("{");
  if (cursor_.at("(")) {
    parse_arguments(test);
  } else if (at_operand && !cursor_.at("else") && !cursor_.at("or") && !cursor_.at("and")) {
    add_operand(test, parse_postfix(parse_primary()));
  }
  if (is_negated) return wrap(Kind::Not, std::move(test));
  return test;
}

void ExpressionParser::parse_arguments(Expression& call) {
  cursor_.expect("(");
  while (!cursor_.at(")")) {
    if (cursor_.accept("*")) {
      add_operand(call, wrap(Kind::Spread, parse_expression()));
    } else if (cursor_.accept("**")) {
      add_operand(call, wrap(Kind::SpreadNamed, parse_expression()));
    } else if (cursor_.at("=", 1)) {
      const Value name = parse_name().value;
      cursor_.take();
      add_operand(call, wrap(Kind::Keyword, parse_expression(), name));
    } else {
      add_operand(call, parse_expression());
    }
    if (!cursor_.accept(",")) break;
  }
  cursor_.expect(")");
}

}  // namespace tickwise::jinja
