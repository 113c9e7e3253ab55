#pragma once

#include <boost/json/value.hpp>
#include <optional>
#include <string>

namespace tickwise::telemetry {

// One line of JSON with numbers as people read them, 412.5 where Boost writes 4.125E2. It keeps six decimals.
std::string json_text(const boost::json::value& value);

inline boost::json::value or_null(std::optional<double> number) {
  return number ? boost::json::value(*number) : boost::json::value();
}

// An object with a member for each entry of an EnumArray, under the enumerator's name.
template <class Table>
boost::json::object by_name(const Table& table, double scale = 1) {
  boost::json::object members;
  for (const auto key : Table::keys()) members[name_of(key)] = table[key] * scale;
  return members;
}

}  // namespace tickwise::telemetry
