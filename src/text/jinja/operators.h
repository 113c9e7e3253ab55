#pragma once

#include "text/jinja/value.h"

namespace tickwise::jinja {

enum class Operator {
  Add,
  Subtract,
  Concatenate,
  Multiply,
  Divide,
  FloorDivide,
  Modulo,
  Power,
  Equal,
  NotEqual,
  Less,
  LessEqual,
  Greater,
  GreaterEqual,
  In,
  NotIn,
};

// Add to Power, as in Python, except that an integer result beyond 64 bits is refused.
Value calculate(Operator op, Value left, const Value& right);
// Equal to NotIn.
bool compare(Operator op, const Value& left, const Value& right);
bool equal(const Value& left, const Value& right);
Value negate(const Value& value);

}  // namespace tickwise::jinja
