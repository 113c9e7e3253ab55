#pragma once

#include <boost/json/fwd.hpp>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace tickwise {

// A set of JSON's types.
using JsonTypes = unsigned;
namespace json_type {
inline constexpr JsonTypes kString = 1;
inline constexpr JsonTypes kNull = 2;
inline constexpr JsonTypes kBoolean = 4;
inline constexpr JsonTypes kInteger = 8;
inline constexpr JsonTypes kFraction = 16;
inline constexpr JsonTypes kArray = 32;
inline constexpr JsonTypes kObject = 64;
inline constexpr JsonTypes kAny = 127;
}  // namespace json_type

JsonTypes json_type_of(const boost::json::value& value);

// The types that a tool's schema admits for each parameter. An XML call has no quotes to tell 7 from "7".
struct ParameterTypes {
  std::map<std::string, JsonTypes, std::less<>> declared;
  JsonTypes others = json_type::kAny;

  JsonTypes of(std::string_view key) const;
};

ParameterTypes find_parameter_types(const boost::json::value& schema);

}  // namespace tickwise
