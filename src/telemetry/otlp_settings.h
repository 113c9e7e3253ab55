#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "telemetry/trace_context.h"

namespace tickwise::telemetry {

struct OtlpTarget {
  std::string url;
  std::vector<std::string> headers;  // "Name: value".
  std::chrono::milliseconds timeout{10'000};
  std::string certificate;  // A file of authorities to trust. Empty uses the system's.
  std::string client_certificate;
  std::string client_key;
};

// As made, it exports nothing.
struct OtlpSettings {
  std::optional<OtlpTarget> traces;
  std::optional<OtlpTarget> metrics;
  std::vector<std::pair<std::string, std::string>> resource;  // service.name is one.

  bool follow_parent = true;  // A traceparent's flag decides whether a request is sampled.
  double sample_ratio = 1;    // Of all other requests.

  std::size_t max_queue = 2048;  // Requests. The spans of one are kept or dropped together.
  std::size_t max_batch = 512;
  std::chrono::milliseconds span_delay{5'000};
  std::chrono::milliseconds metric_interval{60'000};

  bool samples(const TraceId& trace, const std::optional<TraceParent>& parent) const;
};

// Reads the standard OTEL_* variables. As their specification asks, a bad value gets a warning and the default.
// `variable` returns null for one that is not set.
OtlpSettings read_otlp_settings(const std::function<const char*(const char*)>& variable);
OtlpSettings otlp_settings_from_environment();

}  // namespace tickwise::telemetry
