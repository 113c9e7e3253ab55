#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include "telemetry/ring.h"

namespace tickwise::telemetry {

// The rank, from 1, of a quantile among `count` sorted values.
std::uint64_t nearest_rank(double quantile, std::uint64_t count);

// Summarises durations in fixed memory. One thread at a time writes, and any may read, with no lock.
class Sketch {
 public:
  struct Moments {
    std::uint64_t count = 0;
    double mean = 0;
    double squared_deviations = 0;
    double min = 0;
    double max = 0;
  };

  void add(double seconds);
  void clear();

  Moments moments() const { return published_.load(); }
  // Within 1.1% of the exact one from a quarter of a microsecond to an hour. Less than that counts as the minimum.
  std::optional<double> quantile(double quantile) const;

 private:
  static constexpr int kLowestPower = -22;
  static constexpr int kPowers = 34;
  static constexpr int kPerPower = 32;

  std::array<std::atomic<std::uint64_t>, kPowers * kPerPower> counts_{};
  Moments moments_;
  Latest<Moments> published_;
};

}  // namespace tickwise::telemetry
