#pragma once

#include <string>
#include <vector>

#include "telemetry/request_key.h"
#include "telemetry/ring.h"
#include "telemetry/step_record.h"

namespace tickwise::telemetry {

// A stretch of a request's life with one phase and one reason for waiting.
struct RequestSlice {
  RequestKey request;
  Clock::time_point start;
  Clock::time_point end;
  Phase phase = Phase::Parse;
  WaitReason reason = WaitReason::Step;
};

struct RunningStep {
  bool running = false;
  Clock::time_point start;
  double predicted_seconds = 0;
};

// The latest steps and request slices, in fixed memory.
struct FlightRecorder {
  static constexpr std::size_t kSlicesPerStep = 4;

  explicit FlightRecorder(std::size_t length) : steps(length), slices(length * kSlicesPerStep) {}

  Ring<StepRecord> steps;
  Ring<RequestSlice> slices;
  Latest<RunningStep> running_step;
};

// The times of a trace.
struct TraceWindow {
  Clock::time_point origin;  // Timestamps count from here.
  Clock::time_point now;
  double seconds = 0;  // What ended longer ago is left out.
};

// Chrome trace-event JSON. `open_slices` are those of running requests, up to now.
std::string chrome_trace(const FlightRecorder& recorder, const std::vector<RequestSlice>& open_slices,
                         const TraceWindow& window);

}  // namespace tickwise::telemetry
