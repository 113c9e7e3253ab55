#include "telemetry/phase_clock.h"

#include <algorithm>
#include <thread>

namespace tickwise::telemetry {
namespace {

static_assert(PerPhase<int>::kSize <= 16 && PerWaitReason<int>::kSize <= 16);

std::uint64_t pack(const PhaseClock::Position& position) {
  return static_cast<std::uint64_t>(position.since) << 9 | static_cast<std::uint64_t>(position.stopped) << 8 |
         static_cast<std::uint64_t>(position.phase) << 4 | static_cast<std::uint64_t>(position.reason);
}

PhaseClock::Position unpack(std::uint64_t word) {
  return {.since = static_cast<std::int64_t>(word >> 9),
          .phase = static_cast<Phase>(word >> 4 & 15),
          .reason = static_cast<WaitReason>(word & 15),
          .stopped = (word >> 8 & 1) != 0};
}

}  // namespace

PhaseClock::PhaseClock() {
  for (auto& time : first_entered_.values) time.store(-1, std::memory_order_relaxed);
}

PhaseClock::Position PhaseClock::position() const {
  return unpack(word_);
}

std::optional<PhaseClock::Change> PhaseClock::change(std::optional<Phase> phase, WaitReason reason, std::int64_t now) {
  return advance(phase, reason, false, now);
}

std::optional<PhaseClock::Change> PhaseClock::stop(std::int64_t now) {
  return advance(std::nullopt, WaitReason::Step, true, now);
}

std::optional<PhaseClock::Change> PhaseClock::advance(std::optional<Phase> phase, WaitReason reason, bool stop,
                                                      std::int64_t now) {
  std::uint64_t word = word_;
  Position before;
  Position after;
  do {
    before = unpack(word);
    after = {std::max(now, before.since), phase.value_or(before.phase), reason, stop};
    if (before.stopped || (!stop && after.phase == before.phase && after.reason == before.reason)) return std::nullopt;
  } while (!word_.compare_exchange_weak(word, pack(after)));

  std::int64_t never = -1;
  first_entered_[before.phase].compare_exchange_strong(never, before.since);
  last_left_[before.phase] = after.since;
  spent_[before.phase][before.reason] += after.since - before.since;
  return Change{before, after};
}

PhaseClock::Reading PhaseClock::read(std::int64_t now) const {
  Reading reading;
  // A thread that has replaced the word books its interval a few instructions later. Until then the sum falls short.
  for (;; std::this_thread::yield()) {
    const std::uint64_t word = word_;
    reading = {.position = unpack(word)};
    for (const Phase phase : spent_.keys()) {
      for (const WaitReason reason : spent_[phase].keys()) {
        reading.total += reading.spent[phase][reason] = spent_[phase][reason];
      }
    }
    if (reading.total == reading.position.since && word == word_) break;
  }
  for (const Phase phase : spent_.keys()) {
    const std::int64_t first = first_entered_[phase];
    if (first >= 0) reading.extents[phase] = Extent{first, std::max(first, last_left_[phase].load())};
  }
  if (const Position& open = reading.position; !open.stopped && now > open.since) {
    reading.spent[open.phase][open.reason] += now - open.since;
    reading.total = now;
  }
  return reading;
}

}  // namespace tickwise::telemetry
