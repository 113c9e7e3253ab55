#pragma once

#include "text/jinja/cursor.h"
#include "text/jinja/syntax.h"

namespace tickwise::jinja {

// Recursive descent, with Jinja2's precedences.
class ExpressionParser {
 public:
  explicit ExpressionParser(Cursor& cursor) : cursor_(cursor) {}

  Expression parse_expression();
  // One expression, or several between commas. After `if` and `for ... in`, an `if` does not belong to them.
  Expression parse_tuple(bool with_conditional = true);
  Expression parse_name();
  // `name(arguments)`, and any more after a bar.
  Expression parse_filters(Expression subject);

 private:
  using Kind = Expression::Kind;
  using Rule = Expression (ExpressionParser::*)();

  Expression node(Kind kind, Value value = {}) const;
  Expression wrap(Kind kind, Expression operand, Value value = {}) const;

  Expression parse_logic(Kind kind, std::string_view word, Rule operand);
  Expression parse_or();
  Expression parse_and();
  Expression parse_not();
  Expression parse_chain(std::size_t level);
  Expression parse_unary();
  Expression parse_signed();
  Expression parse_primary();
  Expression parse_number();
  Expression parse_collection(Kind kind, std::string_view closer);
  Expression parse_postfix(Expression object);
  Expression parse_subscript(Expression object);
  Expression parse_call(Expression function);
  Expression parse_test(Expression subject);
  void parse_arguments(Expression& call);

  Cursor& cursor_;
};

}  // namespace tickwise::jinja
