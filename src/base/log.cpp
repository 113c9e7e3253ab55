#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include "base/utf8.h"

namespace tickwise {
namespace {

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("tickwise", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made.set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ %v");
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

void log_line(LogLevel level, std::string_view message) {
  const std::string line = printable(message);
  logger().log(to_spdlog(level), spdlog::string_view_t(line));
}

}  // namespace tickwise
