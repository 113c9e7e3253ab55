#pragma once

#include <optional>
#include <string>
#include <vector>

#include "telemetry/phase_clock.h"
#include "telemetry/request_key.h"
#include "telemetry/trace_context.h"

namespace tickwise::telemetry {

struct ModelMetrics;

// What a span tells of a request's settings.
struct RequestSettings {
  std::optional<int> max_tokens;
  std::optional<float> temperature;
  std::optional<float> top_p;
};

// All that a timeline knows at its end.
struct FinishedRequest {
  Receipt receipt;
  RequestKey key;
  std::int64_t start_unix_nanoseconds = 0;
  PerPhase<std::optional<PhaseClock::Extent>> extents;
  bool admitted = false;
  double latency_target = 0;  // Seconds, or 0.
  double detokenize_seconds = 0;
  TraceId trace;
  std::uint64_t parent_span = 0;
  bool sampled = false;
  RequestSettings settings;
  std::vector<std::string> finish_reasons;
};

// Counts it in the model's metrics.
void count_request(const FinishedRequest& request, ModelMetrics& model);
void log_request(const Receipt& receipt);

}  // namespace tickwise::telemetry
