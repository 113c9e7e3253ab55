#pragma once

#include <functional>
#include <string_view>

// The log belongs to the process, not to one engine. Any thread may call these at any time.
namespace tickwise {

enum class LogLevel { Info, Warning, Error };

// The default is Info.
void set_log_level(LogLevel lowest);

// Gets one line without its line break, on any of Tickwise's threads, one call at a time.
// It must be quick, and must not call Tickwise. What it throws is dropped.
using LogSink = std::function<void(LogLevel level, std::string_view message)>;

// Takes the place of standard error, which an empty sink brings back. The old sink is not called after this returns.
void set_log_sink(LogSink sink);

}  // namespace tickwise
