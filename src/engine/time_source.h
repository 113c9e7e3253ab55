#pragma once

#include <functional>

#include "base/clock.h"

namespace tickwise {

// Reads the seconds of a monotonic clock. The scheduler's decisions follow from these readings alone,
// so a simulated clock makes a whole run repeatable.
using TimeSource = std::function<double()>;

inline double to_seconds(Clock::time_point time) {
  return std::chrono::duration<double>(time.time_since_epoch()).count();
}

inline Clock::time_point to_time_point(double seconds) {
  return Clock::time_point(std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(seconds)));
}

inline double real_time() {
  return to_seconds(Clock::now());
}

}  // namespace tickwise
