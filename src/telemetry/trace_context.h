#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tickwise::telemetry {

struct TraceId {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  bool empty() const { return high == 0 && low == 0; }
  std::string hex() const;
};

struct TraceParent {
  TraceId trace;
  std::uint64_t span = 0;
  bool sampled = false;
};

// Reads a W3C traceparent header. One that is not valid counts as absent.
std::optional<TraceParent> parse_traceparent(std::string_view header);

}  // namespace tickwise::telemetry
