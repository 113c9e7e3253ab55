#include "telemetry/overrun_writer.h"

#include <unistd.h>

#include <ctime>
#include <fstream>
#include <optional>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "telemetry/text.h"

namespace tickwise::telemetry {
namespace {

// Whether it has the form overrun-TIME-PID-N.json. Any other file in the folder is someone else's.
bool is_saved_trace(const std::filesystem::path& path) {
  const std::string stem = path.stem().string();
  const std::vector<std::string_view> parts = split(stem, '-');
  const auto is_number = [](std::string_view part) { return to_number<std::uint64_t>(part).has_value(); };
  return path.extension() == ".json" && parts.size() == 4 && parts[0] == "overrun" &&
         std::all_of(parts.begin() + 1, parts.end(), is_number);
}

void remove_oldest(const std::filesystem::path& folder) {
  std::error_code ignored;  // Another process may share the folder.
  std::vector<std::pair<std::filesystem::file_time_type, std::filesystem::path>> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (is_saved_trace(entry.path())) files.emplace_back(entry.last_write_time(ignored), entry.path());
  }
  std::ranges::sort(files, std::greater());
  for (; files.size() > OverrunWriter::kMaxFiles; files.pop_back())
    std::filesystem::remove(files.back().second, ignored);
}

}  // namespace

OverrunWriter::OverrunWriter(std::filesystem::path folder, double interval_seconds, Source source)
    : folder_(std::move(folder)),
      interval_seconds_(interval_seconds),
      source_(std::move(source)),
      thread_([this] { run(); }) {}

OverrunWriter::~OverrunWriter() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stop_.notify_one();
  wake();
  thread_.join();
}

void OverrunWriter::run() {
  constexpr std::chrono::milliseconds kLookEvery{200};
  std::optional<Clock::time_point> last_file;
  bool was_hung = false;
  for (bool last_round = false; !last_round;) {
    awake_.wait(false);
    {
      std::unique_lock lock(mutex_);
      last_round = stop_.wait_for(lock, kLookEvery, [this] { return stopping_; });
      // Under the lock, so that the destructor's wake() is not lost. Whatever wakes it after this counts too.
      awake_.exchange(false);
    }
    if (source_.running() || asked_) wake();
    // A hung step may never end and ask. One file of it is enough: more would push out the one that shows its start.
    const bool hung = source_.hung();
    if (hung && !was_hung) ask();
    was_hung = hung;
    if (last_file && seconds_since(*last_file) < interval_seconds_) continue;
    if (!asked_.exchange(false)) continue;
    last_file = Clock::now();
    try {
      write();
    } catch (const std::exception& cause) {
      write_log(LogLevel::Warning, "a step overran, and its trace could not be saved: {}", cause.what());
    }
  }
}

void OverrunWriter::write() {
  std::filesystem::create_directories(folder_);
  const auto path = folder_ / fmt::format("overrun-{}-{}-{}.json", std::time(nullptr), getpid(), ++written_);
  // Whoever watches the folder sees only whole files.
  const std::filesystem::path partial = path.string() + ".part";
  std::ofstream file(partial, std::ios::binary);
  file << source_.trace();
  file.close();
  std::error_code ignored;
  if (!file) {
    std::filesystem::remove(partial, ignored);
    fail(Status::Unknown, "cannot write {}", quote(partial.string()));
  }
  std::filesystem::rename(partial, path);
  write_log(LogLevel::Warning, "a step ran far past its prediction; its trace is in {}", path.string());
  remove_oldest(folder_);
}

}  // namespace tickwise::telemetry
