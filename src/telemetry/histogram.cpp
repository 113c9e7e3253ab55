#include "telemetry/histogram.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace tickwise::telemetry {

int bucket_of(const std::vector<double>& bounds, double value) {
  return static_cast<int>(std::ranges::lower_bound(bounds, value) - bounds.begin());
}

Buckets::Buckets(std::vector<double> classic_bounds, int lowest_power, int highest_power)
    : bounds(std::move(classic_bounds)),
      zero_threshold(std::exp2(lowest_power)),
      zero_bucket(lowest_power * (1 << kSchema)) {
  for (const double bound : bounds) {
    // OpenMetrics wants "1.0", and Prometheus takes another spelling for another series.
    bound_texts.push_back(bound == std::floor(bound) ? fmt::format("{:.1f}", bound) : fmt::to_string(bound));
  }
  bound_texts.emplace_back("+Inf");

  std::vector<double> native_bounds;
  for (int index = zero_bucket; index <= highest_power * (1 << kSchema); ++index) {
    native_bounds.push_back(std::exp2(static_cast<double>(index) / (1 << kSchema)));
  }
  std::ranges::set_union(bounds, native_bounds, std::back_inserter(edges));
  const auto add_cell = [&](double edge) {
    cells.push_back({bucket_of(bounds, edge), zero_bucket + bucket_of(native_bounds, edge)});
  };
  std::ranges::for_each(edges, add_cell);
  add_cell(std::numeric_limits<double>::infinity());
}

const Buckets& Buckets::seconds() {
  static const Buckets buckets({1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1,
                                0.25, 0.5,    1,    2.5,  5,      10,   25,   50,     100,  250,  500,   1000, 2500},
                               -22, 16);
  return buckets;
}

const Buckets& Buckets::tokens() {
  static const Buckets buckets = [] {
    std::vector<double> bounds{0};
    for (int power = 0; power <= 19; ++power) bounds.push_back(std::exp2(power));
    return Buckets(std::move(bounds), -1, 24);
  }();
  return buckets;
}

Histogram::Histogram(const Buckets& buckets)
    : buckets_(buckets), counts_(buckets.cells.size()), exemplars_(buckets.bound_texts.size()) {}

int Histogram::count(double value) {
  if (!std::isfinite(value) || value < 0) value = 0;
  const int cell = bucket_of(buckets_.edges, value);
  counts_[cell].fetch_add(1, std::memory_order_relaxed);
  sum_.fetch_add(value, std::memory_order_relaxed);
  return buckets_.cells[cell].classic;
}

void Histogram::observe(double value) {
  count(value);
}

void Histogram::observe(const Exemplar& exemplar) {
  exemplars_[count(exemplar.value)].store(exemplar);
}

HistogramSnapshot Histogram::snapshot() const {
  HistogramSnapshot now{.buckets = &buckets_, .sum = sum_.load(std::memory_order_relaxed)};
  now.classic.resize(exemplars_.size());
  for (std::size_t cell = 0; cell < counts_.size(); ++cell) {
    const std::uint64_t count = counts_[cell].load(std::memory_order_relaxed);
    if (count == 0) continue;
    const auto [classic, native] = buckets_.cells[cell];
    now.count += count;
    now.classic[classic] += count;
    if (native == buckets_.zero_bucket) {
      now.zero_count += count;
    } else if (!now.native.empty() && now.native.back().index == native) {
      now.native.back().count += count;
    } else {
      now.native.push_back({native, count});
    }
  }
  now.exemplars.reserve(exemplars_.size());
  for (const Slot<Exemplar>& slot : exemplars_) now.exemplars.push_back(slot.load());
  return now;
}

}  // namespace tickwise::telemetry
