#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace tickwise {

enum class LogLevel { Info, Warning, Error };

void set_log_level(LogLevel lowest);

// Writes exactly one line to standard error, whatever the message holds.
void log_line(LogLevel level, std::string_view message);

template <class... Args>
void write_log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  log_line(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tickwise
