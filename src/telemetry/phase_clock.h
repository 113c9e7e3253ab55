#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "tickwise/receipt.h"

namespace tickwise::telemetry {

// Divides the time since a request began among phases and reasons for waiting, with nothing left over.
// The phase, the reason and the time of the last change share one word, so any threads may change them with no lock:
// whoever replaces the word owns the interval that it ends. Times are whole microseconds, so sums are exact.
class PhaseClock {
 public:
  struct Position {
    std::int64_t since = 0;
    Phase phase = Phase::Parse;
    WaitReason reason = WaitReason::Step;
    bool stopped = false;
  };
  struct Change {
    Position before;
    Position after;
  };
  struct Extent {
    std::int64_t first_entered = 0;
    std::int64_t last_left = 0;
  };
  struct Reading {
    Position position;
    std::int64_t total = 0;
    PerPhase<PerWaitReason<std::int64_t>> spent;
    PerPhase<std::optional<Extent>> extents;  // Of the phases that it has been in.
  };

  PhaseClock();

  Position position() const;
  // Without a phase, it keeps the one that it has. Both return nothing if nothing changed.
  std::optional<Change> change(std::optional<Phase> phase, WaitReason reason, std::int64_t now);
  std::optional<Change> stop(std::int64_t now);
  Reading read(std::int64_t now) const;

 private:
  std::optional<Change> advance(std::optional<Phase> phase, WaitReason reason, bool stop, std::int64_t now);

  std::atomic<std::uint64_t> word_{0};
  PerPhase<PerWaitReason<std::atomic<std::int64_t>>> spent_;
  PerPhase<std::atomic<std::int64_t>> first_entered_;  // -1 until it has been left once.
  PerPhase<std::atomic<std::int64_t>> last_left_;
};

}  // namespace tickwise::telemetry
