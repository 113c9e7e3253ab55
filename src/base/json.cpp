#include "base/json.h"

#include <algorithm>
#include <boost/json/stream_parser.hpp>

#include "base/error.h"
#include "base/files.h"

namespace tickwise {

json::value parse_json(std::string_view text) {
  text = without_byte_order_mark(text);
  json::parse_options options;
  options.max_depth = kMaxJsonDepth;
  json::stream_parser parser({}, options);
  json::error_code error;
  const std::size_t read = parser.write(text.data(), text.size(), error);
  if (!error) parser.finish(error);
  if (!error) return parser.release();
  if (error == json::error::too_deep) refuse("JSON is nested deeper than the limit of {} levels", kMaxJsonDepth);
  const std::string_view before = text.substr(0, read);
  refuse("invalid JSON at line {}, column {}: {}", std::ranges::count(before, '\n') + 1,
         before.size() - (before.rfind('\n') + 1) + 1, error.message());
}

json::object read_json_file(const std::filesystem::path& path) {
  const std::string text = read_text_file(path);
  try {
    json::value value = parse_json(text);
    if (!value.is_object()) refuse("expected a JSON object");
    return std::move(value.get_object());
  } catch (const Error& error) {
    refuse("{}: {}", path.string(), error.what());
  }
}

}  // namespace tickwise
