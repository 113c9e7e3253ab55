#pragma once

#include <boost/json/value.hpp>
#include <optional>
#include <string_view>

#include "telemetry/step_record.h"
#include "tickwise/devices.h"

// The JSON of /stats and the routes below it. docs/observability.md gives the shapes.
namespace tickwise::telemetry {

class Metrics;
class RequestBook;

boost::json::object engine_json(const Metrics& metrics, const RequestBook& requests, Clock::time_point now);
boost::json::array usage_json(const RequestBook& requests, std::optional<std::string_view> caller);
boost::json::object roofline_json(const Metrics& metrics);
boost::json::object backend_json(const Backends& backends);
boost::json::array pools_json(const Metrics& metrics);
boost::json::object step_json(std::uint64_t index, const StepRecord& step, Clock::time_point origin);

std::string_view model_name(const StepRecord& step);

}  // namespace tickwise::telemetry
