#pragma once

#include <ctime>
#include <deque>
#include <vector>

#include "text/jinja/scopes.h"
#include "text/jinja/syntax.h"

namespace tickwise::jinja {

// One rendering. Statements are in execute.cpp, expressions in evaluate.cpp.
class Interpreter {
 public:
  Interpreter(const Dict& variables, std::time_t now) : variables_(variables), now_(now) {}

  // Refuses with the line and the cause.
  String run(const Body& body);

 private:
  enum class Flow { Next, Break, Continue };

  Flow execute(const Body& body, String& out);
  Flow execute(const Statement& statement, String& out);
  Flow execute_if(const Statement& statement, String& out);
  Flow execute_for(const Statement& statement, String& out);
  Flow execute_with(const Statement& statement, String& out);
  Flow execute_capture(const Statement& statement, String& out);
  void execute_set(const Statement& statement);
  bool passes(const Statement& loop, const Value& item);
  void assign(const Expression& target, Value value);
  Value call_macro(const Function& function, const Arguments& arguments);
  void bind_parameters(const Statement& macro, const Arguments& arguments);

  Value evaluate(const Expression& expression);
  Value evaluate_name(const Value& name);
  Value evaluate_collection(const Expression& expression);
  Value evaluate_access(const Expression& expression);
  Value evaluate_builtin(const Expression& expression);
  Value evaluate_logic(const Expression& expression);
  Value evaluate_comparison(const Expression& expression);
  // `caller` is passed along when it is defined.
  Value evaluate_call(const Expression& expression, const Value& caller);
  Arguments evaluate_arguments(const Expression& call);
  std::vector<Value> evaluate_operands(const Expression& expression);
  Value fold(const Expression& calculation, std::vector<Value> operands);

  const Dict& variables_;
  std::time_t now_;
  Scopes scopes_;
  std::deque<Dict> namespaces_;
  MemoryCharge namespaces_charge_;
  Value captured_;
  int line_ = 1;
  int depth_ = 0;
};

}  // namespace tickwise::jinja
