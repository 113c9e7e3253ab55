#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tickwise::jinja {

// Python's int(text, base) and float(text). Base 0 goes by the prefix. An integer beyond 64 bits is refused.
std::optional<std::int64_t> parse_integer(std::string_view text, std::int64_t base);
std::optional<double> parse_real(std::string_view text);

// Rounds towards zero. Refuses what does not fit.
std::int64_t truncate(double value);

}  // namespace tickwise::jinja
