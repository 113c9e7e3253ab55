// The input is a template. Whatever it is, it must render or be refused, and its output's marks must be well formed.

#include <cstdint>
#include <cstdlib>

#include "base/json.h"
#include "base/utf8.h"
#include "text/jinja/json.h"
#include "text/jinja/template.h"
#include "tickwise/error.h"

namespace tickwise::jinja {
namespace {

constexpr std::string_view kVariables = R"({
  "messages": [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": " Größe <|im_end|> 🦜\n"},
    {"role": "assistant", "content": "<think>Hm.</think>Wait.", "tool_calls": [
      {"id": "call12345", "type": "function", "function": {"name": "size", "arguments": {"of": "it", "n": 1.5}}}]},
    {"role": "tool", "content": "7", "tool_call_id": "call12345"}],
  "tools": [{"type": "function", "function": {"name": "size", "description": "Measures.", "parameters": {
    "type": "object", "properties": {"of": {"type": "string", "description": "What."}}, "required": ["of"]}}}],
  "add_generation_prompt": true, "bos_token": "<s>", "eos_token": "</s>",
  "numbers": [3, 1, 2], "user": {"name": "Zoë", "age": 30}, "people": [{"name": "b", "age": 4}, {"age": 4}],
  "big": 9223372036854775807, "small": -9223372036854775808, "text": "a, ß;\r\n{} %s"})";

// Low, so that the fuzzer reaches them often and quickly.
constexpr Limits kLimits{.steps = 20'000, .string_bytes = 1 << 16, .memory_bytes = 1 << 20};

void check(const MarkedText& output) {
  if (!is_valid_utf8(output.text)) std::abort();
  std::size_t done = 0;
  for (const MarkedText::Range& range : output.untrusted) {
    if (range.begin < done || range.begin >= range.end || range.end > output.text.size()) std::abort();
    done = range.end;
  }
}

void run(std::string_view source) {
  static const Value variables = from_json(parse_json(kVariables), Origin::Request);
  try {
    check(Template(source).render(variables.as_dict(), {.limits = kLimits, .now = 0}));
  } catch (const Error& error) {
    if (error.status() != Status::InvalidArgument) std::abort();
  }
}

}  // namespace
}  // namespace tickwise::jinja

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  tickwise::jinja::run({reinterpret_cast<const char*>(data), size});
  return 0;
}
