#include "telemetry/dispatch_view.h"

#include <cmath>

#include "base/json.h"
#include "telemetry/encoder.h"
#include "telemetry/json_text.h"
#include "telemetry/times.h"

namespace tickwise::telemetry {
namespace {

struct DeviceReading {
  HistogramSnapshot histogram;  // The classic buckets only.
  // In seconds.
  std::vector<std::pair<std::string_view, std::optional<double>>> statistics;
  std::optional<double> variance;
};

DeviceReading read_device(const Sketch& sketch, const std::vector<std::atomic<std::uint64_t>>& buckets, bool empty) {
  const Sketch::Moments moments = empty ? Sketch::Moments() : sketch.moments();
  const auto if_any = [&](std::optional<double> value) { return moments.count > 0 ? value : std::nullopt; };
  const double variance = moments.count > 0 ? moments.squared_deviations / static_cast<double>(moments.count) : 0;
  DeviceReading reading{.histogram = {.buckets = &Buckets::seconds(), .sum = moments.mean * moments.count},
                        .statistics = {{"p50", if_any(sketch.quantile(0.5))},
                                       {"p95", if_any(sketch.quantile(0.95))},
                                       {"p99", if_any(sketch.quantile(0.99))},
                                       {"mean", if_any(moments.mean)},
                                       {"min", if_any(moments.min)},
                                       {"max", if_any(moments.max)},
                                       {"stddev", if_any(std::sqrt(variance))}},
                        .variance = if_any(variance)};
  for (const auto& bucket : buckets) {
    reading.histogram.count += reading.histogram.classic.emplace_back(empty ? 0 : bucket.load());
  }
  reading.histogram.exemplars.resize(buckets.size());
  return reading;
}

json::object device_json(const DeviceReading& reading) {
  constexpr double kMicro = 1e6;
  json::object latency;
  for (const auto& [name, seconds] : reading.statistics) {
    latency[name] = seconds ? json::value(*seconds * kMicro) : json::value();
  }
  latency["variance"] = reading.variance ? json::value(*reading.variance * kMicro * kMicro) : json::value();
  json::array& bounds = latency["bucket_bounds"].emplace_array();
  for (const double bound : Buckets::seconds().bounds) bounds.push_back(std::round(bound * kMicro));
  latency["bucket_counts"] = json::array(reading.histogram.classic.begin(), reading.histogram.classic.end());
  return {{"dispatches", reading.histogram.count}, {"latency_us", std::move(latency)}};
}

}  // namespace

struct DispatchView::Reading {
  PerDevice<DeviceReading> devices;
  std::uint64_t total = 0;
  double elapsed = 0;
  std::optional<double> gpu_ratio;
  std::optional<double> per_second;
};

DispatchView::DispatchView(Clock::time_point now) : start_(now) {}

void DispatchView::record(Device device, double seconds) {
  if (const std::uint64_t asked = resets_asked_; asked != resets_done_) {
    for (Latencies& latencies : devices_.values) {
      latencies.sketch.clear();
      for (auto& bucket : latencies.buckets) bucket = 0;
    }
    resets_done_ = asked;
  }
  devices_[device].sketch.add(seconds);
  ++devices_[device].buckets[bucket_of(Buckets::seconds().bounds, seconds)];
}

void DispatchView::reset(Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  ++resets_asked_;
  start_ = now;
}

DispatchView::Reading DispatchView::read(Clock::time_point now) const {
  const std::lock_guard lock(mutex_);
  const bool empty = resets_asked_ != resets_done_;
  Reading reading{.elapsed = std::max(0.0, seconds_between(start_, now))};
  for (const Device device : devices_.keys()) {
    reading.devices[device] = read_device(devices_[device].sketch, devices_[device].buckets, empty);
    reading.total += reading.devices[device].histogram.count;
  }
  const auto total = static_cast<double>(reading.total);
  if (total > 0) reading.gpu_ratio = static_cast<double>(reading.devices[Device::Gpu].histogram.count) / total;
  if (reading.elapsed > 0) reading.per_second = total / reading.elapsed;
  return reading;
}

json::object DispatchView::json(Clock::time_point now) const {
  const Reading reading = read(now);
  json::object view{{"total_dispatches", reading.total},
                    {"gpu_ratio", or_null(reading.gpu_ratio)},
                    {"dispatches_per_second", or_null(reading.per_second)},
                    {"elapsed_seconds", reading.elapsed}};
  for (const Device device : devices_.keys()) view[name_of(device)] = device_json(reading.devices[device]);
  return view;
}

// The names differ from those of /metrics, so that one Prometheus can scrape both.
std::string DispatchView::prometheus(Clock::time_point now) const {
  const Reading reading = read(now);
  const std::unique_ptr<Encoder> encoder = make_text_encoder(false);
  encoder->family("tickwise_dispatch_view_latency_seconds", MetricKind::Histogram, "Dispatches since the last reset.");
  for (const Device device : devices_.keys()) {
    encoder->histogram({{"device", name_of(device)}}, reading.devices[device].histogram);
  }
  encoder->family("tickwise_dispatch_view_statistic_seconds", MetricKind::Gauge, "Statistics of those dispatches.");
  for (const Device device : devices_.keys()) {
    for (const auto& [name, seconds] : reading.devices[device].statistics) {
      if (seconds) encoder->value({{"device", name_of(device)}, {"statistic", name}}, *seconds);
    }
  }
  encoder->family("tickwise_dispatch_view_gpu_ratio", MetricKind::Gauge, "The part of them that ran on a GPU.");
  if (reading.gpu_ratio) encoder->value({}, *reading.gpu_ratio);
  encoder->family("tickwise_dispatch_view_elapsed_seconds", MetricKind::Gauge, "Time since the last reset.");
  encoder->value({}, reading.elapsed);
  return encoder->finish();
}

}  // namespace tickwise::telemetry
