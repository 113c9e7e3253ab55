#pragma once

#include <string>

namespace tickwise::ggml {

// Sends ggml's warnings and errors to our log. When ggml aborts, a last line names the cause.
void route_log();

// While it lives, this thread's warnings and errors from ggml are kept and not logged, to go into one message of ours.
class LogCapture {
 public:
  LogCapture();
  ~LogCapture();
  LogCapture(const LogCapture&) = delete;
  LogCapture& operator=(const LogCapture&) = delete;

  // On one line.
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::string* outer_;
};

}  // namespace tickwise::ggml
