#include "backends/ggml/log.h"

#include <ggml.h>

#include <string_view>
#include <utility>

#include "base/clock.h"
#include "base/log.h"

namespace tickwise::ggml {
namespace {

// ggml logs the cause of a CUDA fault, and then aborts with only "CUDA error". Older errors are not part of it.
constexpr double kCauseSeconds = 1;
constexpr std::size_t kCauseBytes = 1000;

thread_local std::string* captured = nullptr;
thread_local std::string recent_errors;
thread_local Clock::time_point last_error;

void append_clause(std::string& text, std::string_view clause) {
  if (text.size() >= kCauseBytes) return;
  text.append(text.empty() ? "" : "; ").append(clause);
}

void take_message(ggml_log_level level, const char* text, void* /*user*/) {
  if (level != GGML_LOG_LEVEL_WARN && level != GGML_LOG_LEVEL_ERROR) return;
  std::string_view message = text;
  const std::size_t first = message.find_first_not_of(" \n");
  if (first == std::string_view::npos) return;
  message = message.substr(first, message.find_last_not_of(" \n") + 1 - first);
  if (level == GGML_LOG_LEVEL_ERROR) {
    if (seconds_since(last_error) > kCauseSeconds) recent_errors.clear();
    last_error = Clock::now();
    append_clause(recent_errors, message);
  }
  if (captured != nullptr) return append_clause(*captured, message);
  write_log(level == GGML_LOG_LEVEL_ERROR ? LogLevel::Error : LogLevel::Warning, "ggml: {}", message);
}

void name_abort(const char* message) {
  const bool has_cause = !recent_errors.empty() && seconds_since(last_error) <= kCauseSeconds;
  write_log(LogLevel::Error, "ggml ends the process: {}", has_cause ? recent_errors + "; " + message : message);
}

}  // namespace

void route_log() {
  ggml_log_set(take_message, nullptr);
  ggml_set_abort_callback(name_abort);
}

LogCapture::LogCapture() : outer_(std::exchange(captured, &text_)) {}

LogCapture::~LogCapture() {
  captured = outer_;
}

}  // namespace tickwise::ggml
