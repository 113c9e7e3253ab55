#pragma once

#include <chrono>
#include <cstdint>

#include "base/clock.h"

namespace tickwise::telemetry {

inline double seconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

inline std::int64_t microseconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::round<std::chrono::microseconds>(end - start).count();
}

// By the wall clock as it is set now.
inline std::int64_t unix_nanoseconds(Clock::time_point time) {
  const auto wall = std::chrono::system_clock::now().time_since_epoch() - (Clock::now() - time);
  return std::chrono::duration_cast<std::chrono::nanoseconds>(wall).count();
}

}  // namespace tickwise::telemetry
