#pragma once

#include <string_view>

#include "base/clock.h"
#include "tickwise/options.h"

namespace tickwise::cli {

// A bar on a terminal; elsewhere a plain line for each tenth of a large file. Any thread may call it.
DownloadProgress progress_on_standard_error();

// A long job's state on standard error: one line that is redrawn on a terminal, and elsewhere a new one now and then.
class StatusLine {
 public:
  // Results that go to the terminal too would break a line that is redrawn.
  explicit StatusLine(bool results_on_standard_output);
  // An error that ends the job gets a line of its own.
  ~StatusLine();
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;

  bool is_due() const;
  void update(std::string_view state);
  // A line that stays.
  void say(std::string_view text) const;

  double seconds() const { return seconds_since(start_); }

 private:
  const char* erasure() const { return redraws_ ? "\r\x1b[K" : ""; }

  const bool redraws_;
  const Clock::time_point start_ = Clock::now();
  Clock::time_point shown_at_ = redraws_ ? Clock::time_point() : start_;
};

}  // namespace tickwise::cli
