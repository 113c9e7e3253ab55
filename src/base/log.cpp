#include "base/log.h"

#include <poll.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <unistd.h>

#include <atomic>
#include <boost/json/serialize.hpp>
#include <mutex>
#include <utility>

#include "base/utf8.h"

namespace tickwise {
namespace {

constexpr const char* kTextPattern = "%Y-%m-%d %H:%M:%S.%e %^%l%$ %v";
constexpr const char* kJsonPattern = R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})";

std::atomic<LogFormat> log_format{LogFormat::Text};

struct Log {
  Log() { logger.set_pattern(kTextPattern); }

  spdlog::logger logger{"tickwise", std::make_shared<spdlog::sinks::stderr_color_sink_mt>()};
  std::mutex mutex;  // Guards the rest.
  LogSink sink;
  std::uint64_t dropped = 0;
};

// Never destroyed: a program that uses the library may exit while an engine's threads run.
Log& the_log() {
  static Log* const instance = new Log;
  return *instance;
}

spdlog::logger& logger() {
  return the_log().logger;
}

spdlog::level::level_enum to_spdlog(LogLevel level) {
  return level == LogLevel::Info      ? spdlog::level::info
         : level == LogLevel::Warning ? spdlog::level::warn
                                      : spdlog::level::err;
}

// A pipe that nobody reads, or a stopped terminal, must not stop the thread that serves every connection.
bool has_room() {
  pollfd output = {.fd = STDERR_FILENO, .events = POLLOUT};
  return ::poll(&output, 1, 0) != 0;
}

void write_line(LogLevel level, std::string_view message, std::string_view fields) {
  std::string line = printable(message);
  if (log_format == LogFormat::Json) {
    line = "\"message\":" + boost::json::serialize(boost::json::string_view(line));
    if (fields.size() > 2) line.append(",").append(fields.substr(1, fields.size() - 2));
  }
  logger().log(to_spdlog(level), spdlog::string_view_t(line));
}

}  // namespace

void set_log_level(LogLevel lowest) {
  logger().set_level(to_spdlog(lowest));
}

void set_log_sink(LogSink sink) {
  const std::lock_guard lock(the_log().mutex);
  std::swap(the_log().sink, sink);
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
  if (!logger().should_log(to_spdlog(level))) return;
  const std::lock_guard lock(the_log().mutex);
  std::uint64_t& dropped = the_log().dropped;
  if (const LogSink& sink = the_log().sink) {
    try {
      sink(level, printable(message));
    } catch (...) {
      // There is nowhere left to report it, and the caller may be a destructor.
    }
    return;
  }
  if (dropped > 0 && has_room()) {
    write_line(LogLevel::Warning,
               fmt::format("{} log lines were dropped: standard error was not read", std::exchange(dropped, 0)), {});
  }
  if (has_room()) {
    write_line(level, message, fields);
  } else {
    ++dropped;
  }
}

}  // namespace tickwise
