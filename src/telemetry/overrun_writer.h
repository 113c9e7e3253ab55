#pragma once

#include <atomic>
#include <condition_variable>
#include <filesystem>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace tickwise::telemetry {

// Saves the flight recorder on a thread of its own when a step overruns or hangs.
class OverrunWriter {
 public:
  static constexpr std::size_t kMaxFiles = 8;  // In the folder, earlier runs' included. It deletes the oldest.

  struct Source {
    std::function<bool()> running;  // Whether a step is.
    std::function<bool()> hung;
    std::function<std::string()> trace;
  };

  // After a file, it lets `interval_seconds` pass before the next.
  OverrunWriter(std::filesystem::path folder, double interval_seconds, Source source);
  // Writes a file that is due.
  ~OverrunWriter();

  // Neither locks. The thread looks a few times a second while there are steps, and otherwise sleeps until woken.
  void wake() {
    if (!awake_.exchange(true)) awake_.notify_one();
  }
  void ask() {
    asked_ = true;
    wake();
  }

 private:
  void run();
  void write();

  const std::filesystem::path folder_;
  const double interval_seconds_;
  const Source source_;
  int written_ = 0;
  std::atomic<bool> asked_{false};
  std::atomic<bool> awake_{false};

  std::mutex mutex_;
  std::condition_variable stop_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace tickwise::telemetry
