// The input is read as a schema, as a regular expression and as GBNF. Each must give rules or be refused.

#include <cstdint>
#include <cstdlib>

#include "grammar/answer_rules.h"
#include "grammar/effort.h"
#include "tickwise/error.h"

namespace tickwise::grammar {
namespace {

void run(Constraint::Kind kind, std::string_view text) {
  // Low, so that the fuzzer reaches them often and quickly.
  const Effort effort({.steps = 300'000, .growth = 100'000});
  try {
    write_rules({Constraint{kind, std::string(text)}, {.constrained = true}});
  } catch (const Error& error) {
    if (error.status() != Status::InvalidArgument) std::abort();
  } catch (const Failure&) {
    return;
  }
}

}  // namespace
}  // namespace tickwise::grammar

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using Kind = tickwise::Constraint::Kind;
  for (const Kind kind : {Kind::JsonSchema, Kind::Regex, Kind::Grammar}) {
    tickwise::grammar::run(kind, {reinterpret_cast<const char*>(data), size});
  }
  return 0;
}
