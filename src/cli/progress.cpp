#include "cli/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <mutex>

#include "base/clock.h"
#include "base/units.h"
#include "base/utf8.h"

namespace tickwise::cli {
namespace {

std::size_t terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  // An error that ends a download gets a line of its own.
  ~Progress() {
    if (bar_is_open_) std::fputs("\n", stderr);
  }

  void update(std::string_view file, std::uint64_t done, std::uint64_t total) {
    constexpr std::uint64_t kLargeFile = std::uint64_t{16} << 20;
    const std::scoped_lock lock(mutex_);
    if (file != file_ || done < start_bytes_) {
      file_ = file;
      start_ = Clock::now();
      start_bytes_ = done;
      shown_percent_ = -100;
    }
    const int percent = total == 0 ? 0 : static_cast<int>(100.0 * done / total);
    const bool due =
        on_terminal_ ? seconds_since(shown_at_) >= 0.1 : total >= kLargeFile && percent / 10 > shown_percent_ / 10;
    if (!due && done != total) return;
    shown_at_ = Clock::now();
    shown_percent_ = percent;
    const auto rate = static_cast<std::uint64_t>((done - start_bytes_) / std::max(seconds_since(start_), 0.001));
    const std::string figures = fmt::format("{:3}% of {}, {}/s", percent, format_size(total), format_size(rate));
    if (on_terminal_) {
      draw_bar(percent, figures, done == total);
    } else {
      std::fputs(fmt::format("{}: {}\n", printable(file), figures).c_str(), stderr);
    }
    if (done == total) file_.clear();
  }

 private:
  // The line must not wrap, or the carriage return would not reach its start.
  void draw_bar(int percent, const std::string& figures, bool last) {
    constexpr std::size_t kBar = 20;
    constexpr std::size_t kBarAndFigures = kBar + 34;
    const std::size_t columns = terminal_columns();
    const std::size_t room = std::max(columns, kBarAndFigures + 8) - kBarAndFigures;
    const std::string name = file_.size() <= room ? file_ : "..." + file_.substr(file_.size() - room + 3);
    const std::string line = fmt::format("{} [{:<{}}] {}", name, std::string(percent * kBar / 100, '#'), kBar, figures);
    std::fputs(fmt::format("\r{}\x1b[K{}", printable(line.substr(0, columns - 1)), last ? "\n" : "").c_str(), stderr);
    bar_is_open_ = !last;
  }

  const bool on_terminal_ = ::isatty(STDERR_FILENO) != 0;
  std::mutex mutex_;
  std::string file_;
  Clock::time_point start_;
  std::uint64_t start_bytes_ = 0;
  Clock::time_point shown_at_;
  int shown_percent_ = 0;
  bool bar_is_open_ = false;
};

}  // namespace

DownloadProgress progress_on_standard_error() {
  return [progress = std::make_shared<Progress>()](std::string_view file, std::uint64_t done, std::uint64_t total) {
    progress->update(file, done, total);
  };
}

StatusLine::StatusLine(bool results_on_standard_output)
    : redraws_(::isatty(STDERR_FILENO) != 0 && (!results_on_standard_output || ::isatty(STDOUT_FILENO) == 0)) {}

StatusLine::~StatusLine() {
  std::fputs(erasure(), stderr);
}

bool StatusLine::is_due() const {
  return seconds_since(shown_at_) >= (redraws_ ? 0.1 : 5);
}

void StatusLine::update(std::string_view state) {
  shown_at_ = Clock::now();
  if (!redraws_) return say(state);
  std::fputs(fmt::format("{}{}", erasure(), state.substr(0, terminal_columns() - 1)).c_str(), stderr);
}

void StatusLine::say(std::string_view text) const {
  std::fputs(fmt::format("{}{}\n", erasure(), printable(text)).c_str(), stderr);
}

}  // namespace tickwise::cli
