#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

#include "tickwise/log.h"

namespace tickwise {

enum class LogFormat { Text, Json };

// Call it before other threads log.
void set_log_format(LogFormat format);

// Writes exactly one line to the sink or to standard error, whatever the message holds.
// `fields` is a JSON object on one line, or empty. The JSON format adds its members, and the text format leaves it out.
void log_line(LogLevel level, std::string_view message, std::string_view fields = {});

template <class... Args>
void write_log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  log_line(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tickwise
