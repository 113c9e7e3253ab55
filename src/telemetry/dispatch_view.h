#pragma once

#include <boost/json/value.hpp>
#include <mutex>
#include <string>

#include "telemetry/histogram.h"
#include "telemetry/sketch.h"
#include "telemetry/step_record.h"

namespace tickwise::telemetry {

// Dispatch latencies since the last reset. Only the recording thread writes them: a reset asks it to clear them, and
// until it has they read as empty. So recording needs no lock, and a reset waits for no step.
class DispatchView {
 public:
  explicit DispatchView(Clock::time_point now);

  void record(Device device, double seconds);

  void reset(Clock::time_point now);
  boost::json::object json(Clock::time_point now) const;
  std::string prometheus(Clock::time_point now) const;

 private:
  struct Latencies {
    Sketch sketch;
    std::vector<std::atomic<std::uint64_t>> buckets = decltype(buckets)(Buckets::seconds().bound_texts.size());
  };
  struct Reading;
  Reading read(Clock::time_point now) const;

  PerDevice<Latencies> devices_;
  std::atomic<std::uint64_t> resets_asked_{0};
  std::atomic<std::uint64_t> resets_done_{0};

  mutable std::mutex mutex_;  // Keeps a reset, and so the clearing, out of a reading.
  Clock::time_point start_;
};

}  // namespace tickwise::telemetry
