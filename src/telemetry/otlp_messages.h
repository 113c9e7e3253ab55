#pragma once

#include <array>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "telemetry/finished_request.h"
#include "telemetry/otlp_settings.h"

// OTLP's protobuf messages, with the names of OpenTelemetry's conventions for generative AI.
namespace tickwise::telemetry {

// An ExportTraceServiceRequest: for each request a server span, with a child for each phase.
std::string encode_spans(const OtlpSettings& settings, std::span<const FinishedRequest> requests);

// The three gen_ai.server histograms, cumulative.
class GenAiMetrics {
 public:
  void add(const Receipt& receipt);
  bool empty() const { return series_.front().empty(); }
  // An ExportMetricsServiceRequest. Both times are Unix nanoseconds.
  std::string encode(const OtlpSettings& settings, std::int64_t start, std::int64_t now) const;

 private:
  struct Attributes {
    RequestType type;
    std::string model;
    Status outcome;
    auto operator<=>(const Attributes&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
  };
  struct Series {
    std::vector<std::uint64_t> buckets;
    std::uint64_t count = 0;
    double sum = 0;
  };
  std::array<std::map<Attributes, Series>, 3> series_;
};

}  // namespace tickwise::telemetry
