#include "telemetry/json_text.h"

#include <fmt/format.h>

#include <boost/json/serialize.hpp>
#include <cmath>
#include <utility>

#include "base/utf8.h"

namespace tickwise::telemetry {
namespace {

void append_string(std::string& out, std::string_view text) {
  out += boost::json::serialize(boost::json::string_view(repair_utf8(text)));
}

void append_double(std::string& out, double number) {
  if (!std::isfinite(number)) {
    out += "null";
    return;
  }
  fmt::format_to(std::back_inserter(out), "{:.6f}", number);
  while (out.back() == '0' && out[out.size() - 2] != '.') out.pop_back();
}

void append(std::string& out, const boost::json::value& value) {
  const char* separator = "";
  if (const auto* object = value.if_object()) {
    out += '{';
    for (const auto& member : *object) {
      out += std::exchange(separator, ",");
      append_string(out, member.key());
      out += ':';
      append(out, member.value());
    }
    out += '}';
  } else if (const auto* array = value.if_array()) {
    out += '[';
    for (const boost::json::value& element : *array) {
      out += std::exchange(separator, ",");
      append(out, element);
    }
    out += ']';
  } else if (value.is_string()) {
    append_string(out, value.get_string());
  } else if (value.is_double()) {
    append_double(out, value.get_double());
  } else {
    out += boost::json::serialize(value);
  }
}

}  // namespace

std::string json_text(const boost::json::value& value) {
  std::string out;
  append(out, value);
  return out;
}

}  // namespace tickwise::telemetry
