#include "base/units.h"

#include <cctype>
#include <charconv>
#include <cmath>

#include "base/error.h"

namespace tickwise {
namespace {

constexpr std::string_view kPrefixes = "KMGT";

// Bytes in one upper-case unit, or 0 when it is none.
double unit_bytes(std::string_view unit) {
  if (unit.empty() || unit == "B") return 1;
  const std::size_t power = kPrefixes.find(unit.front());
  const std::string_view suffix = unit.substr(1);
  if (power == std::string_view::npos) return 0;
  if (suffix == "B") return std::pow(1000.0, power + 1);
  return suffix.empty() || suffix == "I" || suffix == "IB" ? std::pow(1024.0, power + 1) : 0;
}

}  // namespace

std::uint64_t parse_size(std::string_view text) {
  double number = 0;
  const char* end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, number, std::chars_format::fixed);
  std::string unit;
  for (const char letter : std::string_view(rest, end)) {
    if (letter != ' ') unit += static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  }
  const double scale = unit_bytes(unit);
  if (error != std::errc() || scale == 0 || !(number >= 0 && number * scale < 0x1p62)) {
    refuse("{} is not a size; write it as 512MiB or 8GiB", quote(text));
  }
  return static_cast<std::uint64_t>(number * scale);
}

std::string format_size(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double value = static_cast<double>(bytes) / 1024;
  std::size_t power = 0;
  for (; value >= 1024 && power + 1 < kPrefixes.size(); ++power) value /= 1024;
  return fmt::format("{:.{}f} {}iB", value, value < 10 ? 2 : value < 100 ? 1 : 0, kPrefixes[power]);
}

}  // namespace tickwise
