#include "telemetry/trace_context.h"

#include <fmt/format.h>

#include "telemetry/text.h"

namespace tickwise::telemetry {

std::string TraceId::hex() const {
  return fmt::format("{:016x}{:016x}", high, low);
}

std::optional<TraceParent> parse_traceparent(std::string_view header) {
  // Version, trace id, parent span id and flags.
  constexpr std::string_view kShape = "xx-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-xx";
  header = trimmed(header);
  if (header.size() < kShape.size() || header.starts_with("ff")) return std::nullopt;
  // A later version may add fields.
  if (header.size() > kShape.size() && (header.starts_with("00") || header[kShape.size()] != '-')) return std::nullopt;
  for (std::size_t index = 0; index < kShape.size(); ++index) {
    const std::string_view allowed = kShape[index] == '-' ? "-" : "0123456789abcdef";
    if (allowed.find(header[index]) == std::string_view::npos) return std::nullopt;
  }
  const auto hex = [&](std::size_t start, std::size_t digits) {
    return *to_number<std::uint64_t>(header.substr(start, digits), 16);
  };
  const TraceParent parent{.trace = {hex(3, 16), hex(19, 16)}, .span = hex(36, 16), .sampled = (hex(53, 2) & 1) != 0};
  if (parent.trace.empty() || parent.span == 0) return std::nullopt;
  return parent;
}

}  // namespace tickwise::telemetry
