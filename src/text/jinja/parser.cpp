#include "text/jinja/parser.h"

#include <algorithm>

#include "base/error.h"
#include "base/utf8.h"
#include "text/jinja/expression_parser.h"

namespace tickwise::jinja {
namespace {

class Parser {
 public:
  explicit Parser(Cursor& cursor) : cursor_(cursor), expressions_(cursor) {}

  // Reads up to a tag with one of the given names, and stops before that name. With none, reads to the end.
  Body parse_body(std::initializer_list<std::string_view> ends) {
    const DepthGuard guard = cursor_.descend();
    Body body;
    while (!cursor_.at(Lexeme::Kind::End)) {
      const Lexeme& first = cursor_.take();
      Statement statement{.line = first.line};
      if (first.kind == Lexeme::Kind::Text) {
        statement.value = {.line = first.line, .value = Value::text(first.text)};
      } else if (first.kind == Lexeme::Kind::OutputBegin) {
        statement.value = expressions_.parse_tuple();
        cursor_.expect(Lexeme::Kind::OutputEnd, "the end of the expression");
      } else if (std::any_of(ends.begin(), ends.end(), [&](std::string_view end) { return cursor_.at(end); })) {
        return body;
      } else {
        parse_tag(statement);
        end_tag();
      }
      body.push_back(std::move(statement));
    }
    if (ends.size() > 0) cursor_.refuse_here(quote(*ends.begin()));
    return body;
  }

 private:
  using Kind = Statement::Kind;

  void end_tag() { cursor_.expect(Lexeme::Kind::TagEnd, "the end of the tag"); }

  // The end of the opening tag, and the body after it.
  Body parse_part(std::initializer_list<std::string_view> ends) {
    cursor_.accept(":");
    end_tag();
    return parse_body(ends);
  }

  Body parse_block(std::string_view end) {
    Body body = parse_part({end});
    cursor_.take();
    return body;
  }

  void parse_tag(Statement& statement) {
    if (cursor_.accept("if")) return parse_if(statement);
    if (cursor_.accept("for")) return parse_for(statement);
    if (cursor_.accept("set")) return parse_set(statement);
    if (cursor_.accept("with")) return parse_with(statement);
    if (cursor_.accept("macro")) return parse_macro(statement);
    if (cursor_.accept("call")) return parse_call_block(statement);
    if (cursor_.accept("filter")) {
      statement.kind = Kind::FilterBlock;
      statement.value = expressions_.parse_filters(captured());
      statement.body = parse_block("endfilter");
    } else if (cursor_.accept("generation")) {  // It marks the assistant's text for training, and outputs its body.
      statement.kind = Kind::With;
      statement.body = parse_block("endgeneration");
    } else if (cursor_.at("break") || cursor_.at("continue")) {
      if (!in_loop_) refuse("{} is outside a loop", quote(cursor_.peek().text));
      statement.kind = cursor_.take().text == "break" ? Kind::Break : Kind::Continue;
    } else {
      refuse("unknown or misplaced tag {}", quote(cursor_.peek().text));
    }
  }

  Expression captured() const { return {.kind = Expression::Kind::Captured, .line = cursor_.line()}; }

  // A name, or a tuple of targets.
  Expression parse_target() {
    const DepthGuard guard = cursor_.descend();
    Expression tuple{.kind = Expression::Kind::Tuple, .line = cursor_.line()};
    do {
      if (!tuple.operands.empty() && cursor_.at(")")) break;
      const bool is_nested = cursor_.accept("(");
      Expression target = is_nested ? parse_target() : expressions_.parse_name();
      if (is_nested) cursor_.expect(")");
      if (tuple.operands.empty() && !cursor_.at(",")) return target;
      tuple.operands.push_back(std::move(target));
    } while (cursor_.accept(","));
    return tuple;
  }

  void parse_if(Statement& statement) {
    statement.kind = Kind::If;
    do {
      Statement branch{.kind = Kind::Branch, .line = cursor_.line(), .value = expressions_.parse_tuple(false)};
      branch.body = parse_part({"endif", "elif", "else"});
      statement.body.push_back(std::move(branch));
    } while (cursor_.accept("elif"));
    if (cursor_.take().text == "else") statement.otherwise = parse_block("endif");
  }

  void parse_for(Statement& statement) {
    statement.kind = Kind::For;
    statement.target = parse_target();
    cursor_.expect("in");
    statement.value = expressions_.parse_tuple(false);
    if (cursor_.accept("if")) statement.condition = expressions_.parse_expression();
    if (cursor_.at("recursive")) refuse("recursive loops are not supported");
    const std::size_t start = cursor_.position();
    const bool was_in_loop = std::exchange(in_loop_, true);
    statement.body = parse_part({"endfor", "else"});
    in_loop_ = was_in_loop;
    statement.uses_loop = cursor_.passed(start, {"loop"});
    statement.looks_ahead =
        statement.uses_loop && cursor_.passed(start, {"last", "length", "revindex", "revindex0", "nextitem"});
    if (cursor_.take().text == "else") statement.otherwise = parse_block("endfor");
  }

  void parse_set(Statement& statement) {
    if (cursor_.at(".", 1)) {
      statement.target = {.kind = Expression::Kind::Attribute, .line = cursor_.line()};
      statement.target.operands.push_back(expressions_.parse_name());
      cursor_.take();
      statement.target.value = expressions_.parse_name().value;
    } else {
      statement.target = parse_target();
    }
    if (cursor_.accept("=")) {
      statement.kind = Kind::Set;
      statement.value = expressions_.parse_tuple();
    } else {
      statement.kind = Kind::SetBlock;
      statement.value = cursor_.accept("|") ? expressions_.parse_filters(captured()) : captured();
      statement.body = parse_block("endset");
    }
  }

  void parse_with(Statement& statement) {
    statement.kind = Kind::With;
    while (!cursor_.at(Lexeme::Kind::TagEnd)) {
      if (!statement.otherwise.empty()) cursor_.expect(",");
      Statement binding{.kind = Kind::Set, .line = cursor_.line(), .target = parse_target()};
      cursor_.expect("=");
      binding.value = expressions_.parse_expression();
      statement.otherwise.push_back(std::move(binding));
    }
    statement.body = parse_block("endwith");
  }

  void parse_parameters(Statement& statement) {
    cursor_.expect("(");
    while (!cursor_.at(")")) {
      Expression parameter = expressions_.parse_name();
      if (cursor_.accept("=")) {
        parameter.kind = Expression::Kind::Keyword;
        parameter.operands.push_back(expressions_.parse_expression());
      }
      statement.parameters.push_back(std::move(parameter));
      if (!cursor_.accept(",")) break;
    }
    cursor_.expect(")");
  }

  void parse_macro_body(Statement& statement, std::string_view end) {
    const std::size_t start = cursor_.position();
    const bool was_in_loop = std::exchange(in_loop_, false);
    statement.body = parse_block(end);
    in_loop_ = was_in_loop;
    statement.uses_varargs = cursor_.passed(start, {"varargs"});
    statement.uses_kwargs = cursor_.passed(start, {"kwargs"});
    statement.uses_caller = cursor_.passed(start, {"caller"});
  }

  void parse_macro(Statement& statement) {
    statement.kind = Kind::Macro;
    statement.target = expressions_.parse_name();
    parse_parameters(statement);
    parse_macro_body(statement, "endmacro");
  }

  void parse_call_block(Statement& statement) {
    statement.kind = Kind::CallBlock;
    statement.target.value = Value::text("caller");
    if (cursor_.at("(")) parse_parameters(statement);
    statement.value = expressions_.parse_expression();
    if (statement.value.kind != Expression::Kind::Call) refuse("a call block needs a call");
    parse_macro_body(statement, "endcall");
  }

  Cursor& cursor_;
  ExpressionParser expressions_;
  bool in_loop_ = false;
};

}  // namespace

Body parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) refuse("the source is longer than the limit of {} bytes", kMaxSourceBytes);
  if (!is_valid_utf8(source)) refuse("the source is not valid UTF-8");
  int line = 1;
  try {
    Cursor cursor(lex(source, line), line);
    return Parser(cursor).parse_body({});
  } catch (const Error& error) {
    refuse("line {}: {}", line, error.what());
  }
}

}  // namespace tickwise::jinja
