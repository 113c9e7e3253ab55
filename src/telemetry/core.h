#pragma once

#include <memory>
#include <mutex>

#include "telemetry/dispatch_view.h"
#include "telemetry/flight_recorder.h"
#include "telemetry/metrics.h"
#include "telemetry/otlp_exporter.h"
#include "telemetry/overrun_writer.h"
#include "telemetry/request_book.h"
#include "telemetry/telemetry.h"

namespace tickwise::telemetry {

// What a Telemetry shares with its timelines, any of which may outlive it.
struct Core {
  explicit Core(TelemetryOptions settings);

  std::optional<std::string> hang(Clock::time_point now) const;
  std::string trace(double seconds, Clock::time_point now) const;

  const TelemetryOptions options;
  const Clock::time_point start = Clock::now();
  Metrics metrics;
  DispatchView dispatches{start};
  FlightRecorder recorder{options.recorded_steps};
  RequestBook requests{options.recent_requests};
  std::mutex loss_mutex;
  std::optional<std::string> device_lost;
  // Last, because their threads use the rest. Each is null when it is switched off.
  std::unique_ptr<OtlpExporter> exporter;
  std::unique_ptr<OverrunWriter> overrun_writer;
};

}  // namespace tickwise::telemetry
