#pragma once

#include <boost/json/value.hpp>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace tickwise {

namespace json = boost::json;

inline constexpr std::size_t kMaxJsonDepth = 64;

// Skips a byte-order mark. Refuses with the line, the column and the cause.
json::value parse_json(std::string_view text);

// The same, for a file that must hold an object. Every error names the file.
json::object read_json_file(const std::filesystem::path& path);

}  // namespace tickwise
