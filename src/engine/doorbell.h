#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>

#include "base/clock.h"

namespace tickwise {

// Wakes the engine's thread. A ring while it is awake ends its next wait at once, so none is lost.
class Doorbell {
 public:
  void ring() {
    {
      const std::lock_guard lock(mutex_);
      rung_ = true;
    }
    changed_.notify_one();
  }

  void wait(std::optional<Clock::time_point> until) {
    std::unique_lock lock(mutex_);
    const auto rung = [&] { return rung_; };
    if (until) {
      changed_.wait_until(lock, *until, rung);
    } else {
      changed_.wait(lock, rung);
    }
    rung_ = false;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool rung_ = false;
};

}  // namespace tickwise
