#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <atomic>
#include <boost/json/serialize.hpp>

#include "base/utf8.h"

namespace tickwise {
namespace {

constexpr const char* kTextPattern = "%Y-%m-%d %H:%M:%S.%e %^%l%$ %v";
constexpr const char* kJsonPattern = R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})";

std::atomic<LogFormat> log_format{LogFormat::Text};

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("tickwise", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made.set_pattern(kTextPattern);
    return made;
  }();
  return instance;
}

spdlog::level::level_enum to_spdlog(LogLevel level) {
  return level == LogLevel::Info      ? spdlog::level::info
         : level == LogLevel::Warning ? spdlog::level::warn
                                      : spdlog::level::err;
}

}  // namespace

void set_log_level(LogLevel lowest) {
  logger().set_level(to_spdlog(lowest));
}

void set_log_format(LogFormat format) {
  log_format = format;
  if (format == LogFormat::Json) {
    logger().set_pattern(kJsonPattern, spdlog::pattern_time_type::utc);
  } else {
    logger().set_pattern(kTextPattern);
  }
}

void log_line(LogLevel level, std::string_view message, std::string_view fields) {
  std::string line = printable(message);
  if (log_format == LogFormat::Json) {
    line = "\"message\":" + boost::json::serialize(boost::json::string_view(line));
    if (fields.size() > 2) line.append(",").append(fields.substr(1, fields.size() - 2));
  }
  logger().log(to_spdlog(level), spdlog::string_view_t(line));
}

}  // namespace tickwise
