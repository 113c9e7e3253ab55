#include "telemetry/sketch.h"

#include <algorithm>
#include <cmath>

namespace tickwise::telemetry {

std::uint64_t nearest_rank(double quantile, std::uint64_t count) {
  // Without the allowance, 0.07 * 100 would round up to 8.
  const double rank = std::ceil(quantile * static_cast<double>(count) - 1e-9);
  return std::min(static_cast<std::uint64_t>(std::max(rank, 1.0)), count);
}

void Sketch::add(double seconds) {
  if (!std::isfinite(seconds) || seconds < 0) seconds = 0;
  const double position = std::clamp((std::log2(seconds) - kLowestPower) * kPerPower, 0.0, counts_.size() - 1.0);
  counts_[static_cast<std::size_t>(position)].fetch_add(1, std::memory_order_relaxed);

  // Welford's method: a sum of squares would lose the variance of nearly equal values.
  const double deviation = seconds - moments_.mean;
  moments_.min = moments_.count == 0 ? seconds : std::min(moments_.min, seconds);
  moments_.max = std::max(moments_.max, seconds);
  moments_.mean += deviation / static_cast<double>(++moments_.count);
  moments_.squared_deviations += deviation * (seconds - moments_.mean);
  published_.store(moments_);
}

void Sketch::clear() {
  moments_ = {};
  published_.store(moments_);
  for (auto& count : counts_) count.store(0, std::memory_order_relaxed);
}

std::optional<double> Sketch::quantile(double quantile) const {
  const Moments now = moments();
  if (now.count == 0) return std::nullopt;
  const std::uint64_t rank = nearest_rank(quantile, now.count);
  if (rank == now.count) return now.max;
  std::uint64_t seen = 0;
  for (std::size_t bucket = 0; bucket < counts_.size(); ++bucket) {
    seen += counts_[bucket].load(std::memory_order_relaxed);
    if (seen < rank) continue;
    if (bucket == 0) return now.min;
    return std::clamp(std::exp2((static_cast<double>(bucket) + 0.5) / kPerPower + kLowestPower), now.min, now.max);
  }
  return now.max;
}

}  // namespace tickwise::telemetry
