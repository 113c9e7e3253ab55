#include <algorithm>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/print.h"

namespace tickwise::jinja {

using StatementKind = Statement::Kind;

String Interpreter::run(const Body& body) {
  String out;
  try {
    execute(body, out);
  } catch (const Error& error) {
    refuse("line {}: {}", line_, error.what());
  }
  return out;
}

Interpreter::Flow Interpreter::execute(const Body& body, String& out) {
  const DepthGuard guard(depth_, kMaxEvaluationDepth);
  for (const Statement& statement : body) {
    if (const Flow flow = execute(statement, out); flow != Flow::Next) return flow;
  }
  return Flow::Next;
}

Interpreter::Flow Interpreter::execute(const Statement& statement, String& out) {
  line_ = statement.line;
  Budget::spend_steps();
  switch (statement.kind) {
    case StatementKind::Output:
      print(out, evaluate(statement.value));
      break;
    case StatementKind::Set:
      execute_set(statement);
      break;
    case StatementKind::Macro:
      assign(statement.target, scopes_.define(statement));
      break;
    case StatementKind::CallBlock:
      print(out, evaluate_call(statement.value, scopes_.define(statement)));
      break;
    case StatementKind::If:
      return execute_if(statement, out);
    case StatementKind::Branch:
      return execute(statement.body, out);
    case StatementKind::For:
      return execute_for(statement, out);
    case StatementKind::With:
      return execute_with(statement, out);
    case StatementKind::SetBlock:
    case StatementKind::FilterBlock:
      return execute_capture(statement, out);
    case StatementKind::Break:
      return Flow::Break;
    case StatementKind::Continue:
      return Flow::Continue;
  }
  return Flow::Next;
}

Interpreter::Flow Interpreter::execute_if(const Statement& statement, String& out) {
  for (const Statement& branch : statement.body) {
    if (evaluate(branch.value).truth()) return execute(branch, out);
  }
  return execute(statement.otherwise, out);
}

bool Interpreter::passes(const Statement& loop, const Value& item) {
  const Scopes::Guard scope(scopes_);
  assign(loop.target, item);
  return evaluate(*loop.condition).truth();
}

Interpreter::Flow Interpreter::execute_for(const Statement& statement, String& out) {
  Value sequence = iterate(evaluate(statement.value));
  // An item is tested just before its turn, since the body may change the outcome, unless the body asks what follows.
  const bool tests_first = statement.condition && statement.looks_ahead;
  if (tests_first) {
    List passing;
    for (const Value& item : sequence.as_list()) {
      if (passes(statement, item)) passing.push_back(item);
    }
    sequence = Value(std::move(passing));
  }
  const List& items = sequence.as_list();
  const Value loop_name = statement.uses_loop ? Value::text("loop") : Value();
  Loop loop{.length = static_cast<std::int64_t>(items.size())};
  bool reached_end_of_body = false;  // Jinja2 runs the `else` part unless this happened.
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (statement.condition && !tests_first && !passes(statement, items[i])) continue;
    const Scopes::Guard scope(scopes_);
    line_ = statement.line;
    assign(statement.target, items[i]);
    if (statement.uses_loop) {
      loop.next = i + 1 < items.size() ? items[i + 1] : Value();
      scopes_.set(loop_name, Value(loop));
      loop.previous = items[i];
      ++loop.index;
    }
    const Flow flow = execute(statement.body, out);
    if (flow == Flow::Break) break;
    if (flow == Flow::Next) reached_end_of_body = true;
  }
  if (reached_end_of_body) return Flow::Next;
  const Scopes::Guard scope(scopes_);
  return execute(statement.otherwise, out);
}

Interpreter::Flow Interpreter::execute_with(const Statement& statement, String& out) {
  List values;
  for (const Statement& binding : statement.otherwise) values.push_back(evaluate(binding.value));
  const Scopes::Guard scope(scopes_);
  for (std::size_t i = 0; i < values.size(); ++i) assign(statement.otherwise[i].target, values[i]);
  return execute(statement.body, out);
}

Interpreter::Flow Interpreter::execute_capture(const Statement& statement, String& out) {
  Value result;
  {
    const Scopes::Guard scope(scopes_);
    String text;
    if (const Flow flow = execute(statement.body, text); flow != Flow::Next) return flow;
    captured_ = Value(std::move(text));
    result = evaluate(statement.value);
  }
  if (statement.kind == StatementKind::SetBlock) {
    assign(statement.target, std::move(result));
  } else {
    print(out, result);
  }
  return Flow::Next;
}

void Interpreter::execute_set(const Statement& statement) {
  if (statement.value.kind != Expression::Kind::Calculation || statement.target.kind == Expression::Kind::Tuple) {
    return assign(statement.target, evaluate(statement.value));
  }
  // The target lets go of its old value first, so that `set ns.text = ns.text + more` can append in place.
  std::vector<Value> operands = evaluate_operands(statement.value);
  assign(statement.target, Value());
  assign(statement.target, fold(statement.value, std::move(operands)));
}

void Interpreter::assign(const Expression& target, Value value) {
  Budget::spend_steps();
  if (target.kind == Expression::Kind::Name) return scopes_.set(target.value, std::move(value));
  if (target.kind == Expression::Kind::Attribute) {
    return evaluate(target.operands[0]).as_namespace().set(target.value, std::move(value));
  }
  const Value sequence = iterate(value);
  const List& items = sequence.as_list();
  if (items.size() != target.operands.size()) {
    refuse("cannot unpack {} values into {} names", items.size(), target.operands.size());
  }
  for (std::size_t i = 0; i < items.size(); ++i) assign(target.operands[i], items[i]);
}

Value Interpreter::call_macro(const Function& function, const Arguments& arguments) {
  const int calling_line = line_;
  const Scopes::Guard scope(scopes_, function);
  bind_parameters(*function.macro, arguments);
  String out;
  execute(function.macro->body, out);
  line_ = calling_line;
  return Value(std::move(out));
}

void Interpreter::bind_parameters(const Statement& macro, const Arguments& arguments) {
  const DepthGuard guard(depth_, kMaxEvaluationDepth);
  const std::string_view macro_name = macro.target.value.as_string().view();
  const std::vector<Expression>& parameters = macro.parameters;
  const std::size_t by_position = std::min(parameters.size(), arguments.positional.size());

  List extra_values;
  for (std::size_t i = by_position; i < arguments.positional.size(); ++i)
    extra_values.push_back(arguments.positional[i]);
  if (macro.uses_varargs) {
    scopes_.set(Value::text("varargs"), Value(std::move(extra_values), Value::Kind::Tuple));
  } else if (!extra_values.empty()) {
    refuse("the macro {} takes at most {} arguments", quote(macro_name), parameters.size());
  }

  Dict extra_names;
  for (const auto& entry : arguments.named) {
    const Value& name = entry.first;
    const auto is_named = [&](const Expression& parameter) { return equal(parameter.value, name); };
    if (std::any_of(parameters.begin() + by_position, parameters.end(), is_named)) continue;
    if (macro.uses_caller && name.as_string().view() == "caller") {
      scopes_.set(name, entry.second);
    } else if (macro.uses_kwargs) {
      extra_names.set(name, entry.second);
    } else {
      refuse("the macro {} cannot take the argument {}", quote(macro_name), quote(name.as_string().view()));
    }
  }
  if (macro.uses_kwargs) scopes_.set(Value::text("kwargs"), Value(std::move(extra_names)));

  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Expression& parameter = parameters[i];
    const Value* given = i < by_position ? &arguments.positional[i] : arguments.named.find(parameter.value);
    Value value = given != nullptr ? *given : Value::undefined(parameter.value);
    if (given == nullptr && !parameter.operands.empty()) value = evaluate(parameter.operands[0]);
    Budget::spend_steps();
    scopes_.set(parameter.value, std::move(value));
  }
}

}  // namespace tickwise::jinja
