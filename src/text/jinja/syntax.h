#pragma once

#include <optional>
#include <vector>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace tickwise::jinja {

struct Expression {
  // The comments name the operands.
  enum class Kind {
    Literal,
    Name,
    Captured,  // The output of the block that a chain of filters applies to.
    List,
    Tuple,
    Dict,         // key, value, key, value, ...
    Attribute,    // object
    Item,         // object, key
    Slice,        // object, start, stop, step
    Call,         // function, arguments...
    Filter,       // subject, arguments...
    Test,         // subject, arguments...
    Keyword,      // value. A named argument, or a parameter with a default.
    Spread,       // value. The argument `*value`.
    SpreadNamed,  // value. The argument `**value`.
    Not,
    Negate,
    Plus,
    // A chain of operators of one precedence is one node, so that its length does not become depth.
    And,
    Or,
    Calculation,
    Comparison,
    Conditional,  // value, condition, and perhaps the other value
  };

  Kind kind = Kind::Literal;
  int line = 0;
  int depth = 0;
  Value value;  // A literal's value, or the name of a variable, an attribute, a filter, a test or a keyword.
  std::vector<Expression> operands;
  std::vector<Operator> operators;   // Between the operands of a Calculation or a Comparison.
  const Builtin* builtin = nullptr;  // The filter or test. An unknown one is an error only when it is reached.
};

struct Statement;
using Body = std::vector<Statement>;

struct Statement {
  enum class Kind {
    Output,       // value. Plain text is the output of a literal.
    If,           // The body holds a Branch for the `if` and each `elif`.
    Branch,       // value, body
    For,          // for target in value if condition: body, else otherwise
    Set,          // target = value
    SetBlock,     // target = value, where the value holds the Captured body
    FilterBlock,  // value, which holds the Captured body
    With,         // The Set statements in `otherwise` bind names for the body.
    Macro,        // target(parameters): body
    CallBlock,    // value is a call; its `caller` has the parameters and the body
    Break,
    Continue,
  };

  Kind kind = Kind::Output;
  int line = 0;
  Expression target;
  Expression value;
  std::optional<Expression> condition;
  std::vector<Expression> parameters;  // Each is a Name or a Keyword.
  Body body;
  Body otherwise;

  // What the body mentions. As in Jinja2, this decides what a macro accepts, and how early a loop tests its items.
  bool uses_loop = false;
  bool looks_ahead = false;
  bool uses_varargs = false;
  bool uses_kwargs = false;
  bool uses_caller = false;
};

}  // namespace tickwise::jinja
