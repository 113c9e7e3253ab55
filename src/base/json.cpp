#include "base/json.h"

#include <algorithm>
#include <boost/json/basic_parser_impl.hpp>
#include <boost/json/stream_parser.hpp>
#include <boost/json/value_stack.hpp>
#include <charconv>

#include "base/error.h"
#include "base/files.h"

namespace tickwise {
namespace {

// Builds the tree that Boost's own parser would, but rounds floats correctly. Boost 1.81 can miss the last digit, and a
// number in a tool call must come back in the next prompt as the model wrote it.
struct ExactTreeBuilder {
  using Error = json::error_code;
  static constexpr std::size_t max_object_size = json::object::max_size();
  static constexpr std::size_t max_array_size = json::array::max_size();
  static constexpr std::size_t max_key_size = json::string::max_size();
  static constexpr std::size_t max_string_size = json::string::max_size();

  bool on_document_begin(Error&) { return stack.reset(), true; }
  bool on_document_end(Error&) { return true; }
  bool on_object_begin(Error&) { return true; }
  bool on_object_end(std::size_t size, Error&) { return stack.push_object(size), true; }
  bool on_array_begin(Error&) { return true; }
  bool on_array_end(std::size_t size, Error&) { return stack.push_array(size), true; }
  bool on_key_part(json::string_view part, std::size_t, Error&) { return stack.push_chars(part), true; }
  bool on_key(json::string_view part, std::size_t, Error&) { return stack.push_key(part), true; }
  bool on_string_part(json::string_view part, std::size_t, Error&) { return stack.push_chars(part), true; }
  bool on_string(json::string_view part, std::size_t, Error&) { return stack.push_string(part), true; }
  bool on_number_part(json::string_view, Error&) { return true; }
  bool on_int64(std::int64_t number, json::string_view, Error&) { return stack.push_int64(number), true; }
  bool on_uint64(std::uint64_t number, json::string_view, Error&) { return stack.push_uint64(number), true; }
  bool on_bool(bool value, Error&) { return stack.push_bool(value), true; }
  bool on_null(Error&) { return stack.push_null(), true; }
  bool on_comment_part(json::string_view, Error&) { return true; }
  bool on_comment(json::string_view, Error&) { return true; }

  // The text is whole, since the document is parsed in one piece. Out of range, Boost's value stays.
  bool on_double(double number, json::string_view text, Error&) {
    std::from_chars(text.data(), text.data() + text.size(), number);
    stack.push_double(number);
    return true;
  }

  json::value_stack stack;
};

json::parse_options json_limits() {
  json::parse_options options;
  options.max_depth = kMaxJsonDepth;
  return options;
}

// `before` is the text up to the fault.
[[noreturn]] void refuse_json(std::string_view before, const json::error_code& error) {
  if (error == json::error::too_deep) refuse("JSON is nested deeper than the limit of {} levels", kMaxJsonDepth);
  refuse("invalid JSON at line {}, column {}: {}", std::ranges::count(before, '\n') + 1,
         before.size() - (before.rfind('\n') + 1) + 1, error.message());
}

// With Boost's compiled parser, which reads a tokenizer's megabytes at full speed under a sanitizer too.
json::value parse_file_text(std::string_view text) {
  text = without_byte_order_mark(text);
  json::stream_parser parser({}, json_limits());
  json::error_code error;
  const std::size_t read = parser.write(text.data(), text.size(), error);
  if (!error) parser.finish(error);
  if (error) refuse_json(text.substr(0, read), error);
  return parser.release();
}

}  // namespace

json::value parse_json(std::string_view text) {
  text = without_byte_order_mark(text);
  json::basic_parser<ExactTreeBuilder> parser(json_limits());
  json::error_code error;
  const std::size_t read = parser.write_some(false, text.data(), text.size(), error);
  if (!error && read < text.size()) error = json::error::extra_data;
  if (error) refuse_json(text.substr(0, read), error);
  return parser.handler().stack.release();
}

json::object read_json_file(const std::filesystem::path& path) {
  const std::string text = read_text_file(path);
  try {
    json::value value = parse_file_text(text);
    if (!value.is_object()) refuse("expected a JSON object");
    return std::move(value.get_object());
  } catch (const Error& error) {
    refuse("{}: {}", path.string(), error.what());
  }
}

}  // namespace tickwise
