#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/interpreter.h"

namespace tickwise::jinja {

using ExpressionKind = Expression::Kind;

Value Interpreter::evaluate(const Expression& expression) {
  line_ = expression.line;
  Budget::spend_steps();
  const DepthGuard guard(depth_, kMaxEvaluationDepth);
  const std::vector<Expression>& operands = expression.operands;
  switch (expression.kind) {
    case ExpressionKind::Literal:
      return expression.value;
    case ExpressionKind::Name:
      return evaluate_name(expression.value);
    case ExpressionKind::Captured:
      return std::exchange(captured_, Value());
    case ExpressionKind::List:
    case ExpressionKind::Tuple:
    case ExpressionKind::Dict:
      return evaluate_collection(expression);
    case ExpressionKind::Attribute:
    case ExpressionKind::Item:
    case ExpressionKind::Slice:
      return evaluate_access(expression);
    case ExpressionKind::Call:
      return evaluate_call(expression, Value());
    case ExpressionKind::Filter:
    case ExpressionKind::Test:
      return evaluate_builtin(expression);
    case ExpressionKind::Keyword:
    case ExpressionKind::Spread:
    case ExpressionKind::SpreadNamed:
      return evaluate(operands[0]);
    case ExpressionKind::Not:
      return Value::boolean(!evaluate(operands[0]).truth());
    case ExpressionKind::Negate:
      return negate(evaluate(operands[0]));
    case ExpressionKind::Plus:
      return calculate(Operator::Subtract, evaluate(operands[0]), Value::integer(0));
    case ExpressionKind::And:
    case ExpressionKind::Or:
      return evaluate_logic(expression);
    case ExpressionKind::Calculation:
      return fold(expression, evaluate_operands(expression));
    case ExpressionKind::Comparison:
      return evaluate_comparison(expression);
    case ExpressionKind::Conditional:
      break;
  }
  if (evaluate(operands[1]).truth()) return evaluate(operands[0]);
  return operands.size() > 2 ? evaluate(operands[2]) : Value();
}

Value Interpreter::evaluate_name(const Value& name) {
  if (const Value* local = scopes_.find(name)) return *local;
  if (const Value* given = variables_.find(name)) return *given;
  const Builtin* global = find_global(name.as_string().view());
  return global != nullptr ? Value(Function{.builtin = global, .self = Value::integer(now_)}) : Value::undefined(name);
}

Value Interpreter::evaluate_collection(const Expression& expression) {
  List items;
  for (const Expression& operand : expression.operands) items.push_back(evaluate(operand));
  if (expression.kind != ExpressionKind::Dict) {
    return Value(std::move(items), expression.kind == ExpressionKind::List ? Value::Kind::List : Value::Kind::Tuple);
  }
  Dict entries;
  for (std::size_t i = 0; i < items.size(); i += 2) entries.set(items[i], items[i + 1]);
  return Value(std::move(entries));
}

Value Interpreter::evaluate_access(const Expression& expression) {
  if (expression.kind == ExpressionKind::Attribute)
    return get_attribute(evaluate(expression.operands[0]), expression.value);
  const std::vector<Value> parts = evaluate_operands(expression);
  return expression.kind == ExpressionKind::Item ? get_item(parts[0], parts[1])
                                                 : get_slice(parts[0], parts[1], parts[2], parts[3]);
}

Value Interpreter::evaluate_builtin(const Expression& expression) {
  if (expression.builtin == nullptr) {
    refuse("unknown {} {}", expression.kind == ExpressionKind::Filter ? "filter" : "test",
           quote(expression.value.as_string().view()));
  }
  const Value subject = evaluate(expression.operands[0]);
  return (*expression.builtin)(subject, evaluate_arguments(expression));
}

Value Interpreter::evaluate_logic(const Expression& expression) {
  Value result;
  for (const Expression& operand : expression.operands) {
    result = evaluate(operand);
    if (result.truth() == (expression.kind == ExpressionKind::Or)) break;
  }
  return result;
}

Value Interpreter::evaluate_comparison(const Expression& expression) {
  Value left = evaluate(expression.operands[0]);
  for (std::size_t i = 0; i < expression.operators.size(); ++i) {
    Value right = evaluate(expression.operands[i + 1]);
    if (!compare(expression.operators[i], left, right)) return Value::boolean(false);
    left = std::move(right);
  }
  return Value::boolean(true);
}

Value Interpreter::evaluate_call(const Expression& expression, const Value& caller) {
  const Value callee = evaluate(expression.operands[0]);
  const Function& function = callee.as_function();
  Arguments arguments = evaluate_arguments(expression);
  if (!caller.is_undefined()) arguments.named.set("caller", caller);
  if (function.macro != nullptr) return call_macro(function, arguments);
  Value result = (*function.builtin)(function.self, arguments);
  if (function.builtin->name != "namespace") return result;
  namespaces_charge_.add(sizeof(Dict));
  Dict& fields = namespaces_.emplace_back();
  for (const auto& [name, value] : result.as_dict()) fields.set(name, value);
  return Value::namespace_of(fields);
}

Arguments Interpreter::evaluate_arguments(const Expression& call) {
  Arguments arguments;
  for (std::size_t i = 1; i < call.operands.size(); ++i) {
    const Expression& argument = call.operands[i];
    Value value = evaluate(argument);
    if (argument.kind == ExpressionKind::Keyword) {
      arguments.named.set(argument.value, std::move(value));
    } else if (argument.kind == ExpressionKind::Spread) {
      arguments.positional.append(iterate(value).as_list());
    } else if (argument.kind == ExpressionKind::SpreadNamed) {
      Budget::spend_steps(value.as_dict().size());
      for (const auto& [name, item] : value.as_dict()) arguments.named.set(name, item);
    } else {
      arguments.positional.push_back(std::move(value));
    }
  }
  line_ = call.line;
  return arguments;
}

std::vector<Value> Interpreter::evaluate_operands(const Expression& expression) {
  std::vector<Value> values;
  for (const Expression& operand : expression.operands) values.push_back(evaluate(operand));
  return values;
}

Value Interpreter::fold(const Expression& calculation, std::vector<Value> operands) {
  Value result = std::move(operands[0]);
  for (std::size_t i = 1; i < operands.size(); ++i) {
    line_ = calculation.operands[i].line;
    result = calculate(calculation.operators[i - 1], std::move(result), operands[i]);
  }
  return result;
}

}  // namespace tickwise::jinja
