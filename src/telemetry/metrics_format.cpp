#include "telemetry/metrics_format.h"

#include "base/error.h"
#include "telemetry/text.h"

namespace tickwise::telemetry {
namespace {

// `parts` are a media type and its parameters, in lower case.
std::optional<MetricsFormat> format_of(const std::vector<std::string_view>& parts) {
  const auto has = [&](std::string_view parameter) { return std::ranges::find(parts, parameter) != parts.end(); };
  const std::string_view type = parts.front();
  if (type == "text/plain" || type == "text/*" || type == "*/*") return MetricsFormat::Text;
  if (type == "application/openmetrics-text") return MetricsFormat::OpenMetrics;
  if (type == "application/vnd.google.protobuf" && has("proto=io.prometheus.client.metricfamily") &&
      has("encoding=delimited")) {
    return MetricsFormat::Protobuf;
  }
  return std::nullopt;
}

double quality_of(const std::vector<std::string_view>& parts) {
  for (const std::string_view part : parts) {
    if (part.starts_with("q=")) return to_number<double>(part.substr(2)).value_or(0);
  }
  return 1;
}

}  // namespace

MetricsFormat choose_metrics_format(std::string_view accept, std::string_view format) {
  if (format == "text") return MetricsFormat::Text;
  if (format == "openmetrics") return MetricsFormat::OpenMetrics;
  if (format == "protobuf") return MetricsFormat::Protobuf;
  if (!format.empty()) refuse_field("format", "must be text, openmetrics or protobuf, not {}", quote(format));

  MetricsFormat best = MetricsFormat::Text;
  double best_quality = 0;
  const std::string offers = lower_case(accept);
  for (const std::string_view offer : split(offers, ',')) {
    const std::vector<std::string_view> parts = split(offer, ';');
    const std::optional<MetricsFormat> known = format_of(parts);
    if (const double quality = quality_of(parts); known && quality > best_quality) {
      best = *known;
      best_quality = quality;
    }
  }
  return best;
}

std::string_view content_type(MetricsFormat format) {
  if (format == MetricsFormat::Text) return "text/plain; version=0.0.4; charset=utf-8";
  if (format == MetricsFormat::OpenMetrics) return "application/openmetrics-text; version=1.0.0; charset=utf-8";
  return "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited";
}

}  // namespace tickwise::telemetry
