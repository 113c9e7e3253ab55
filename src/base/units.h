#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tickwise {

// "8GiB", "1.5 GB", "512M" (a bare letter is binary) or a number of bytes.
std::uint64_t parse_size(std::string_view text);

// "1.50 GiB".
std::string format_size(std::uint64_t bytes);

}  // namespace tickwise
