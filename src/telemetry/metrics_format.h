#pragma once

#include <string_view>

namespace tickwise::telemetry {

enum class MetricsFormat { Text, OpenMetrics, Protobuf };

// `format` is the query parameter, which wins if it is not empty. Refuses one that is unknown.
MetricsFormat choose_metrics_format(std::string_view accept, std::string_view format);
std::string_view content_type(MetricsFormat format);

}  // namespace tickwise::telemetry
