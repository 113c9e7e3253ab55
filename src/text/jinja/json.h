#pragma once

#include <boost/json/fwd.hpp>
#include <optional>

#include "text/jinja/value.h"

namespace tickwise::jinja {

// Every string in it, keys included, gets the given origin.
Value from_json(const boost::json::value& json, Origin origin);

// The options of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<String> indent;
  String item_separator;
  String key_separator;
};

String to_json(const Value& value, const JsonStyle& style);

}  // namespace tickwise::jinja
