#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/memory.h"
#include "store/catalog.h"
#include "store/snapshot_files.h"
#include "store/snapshot_store.h"
#include "store/survey.h"

namespace tickwise {
namespace {

// The caller's thread decides what is saved and evicted, and reads. A second thread writes and removes files in the
// order asked, and between those brings the catalog up to date with what other processes have done.
class DiskStore final : public SnapshotStore {
 public:
  explicit DiskStore(const DiskStoreOptions& options)
      : files_(options.directory),
        buffer_bytes_(options.buffer_bytes),
        survey_interval_(options.survey_interval),
        survey_(files_),
        catalog_(options.capacity) {
    const Survey::Changes changes = survey_.take_changes();
    if (changes.error) refuse("cache directory {}: {}", files_.directory().string(), changes.error.message());
    remove_files(apply(changes));
    adopted_.clear();
    writer_ = std::thread([this] { run_writer(); });
  }

  ~DiskStore() override {
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
    }
    changed_.notify_all();
    writer_.join();
  }

  PageOpStatus save(const PageLabel& label, std::size_t bytes, const Fill& fill) override {
    const std::uint64_t file_bytes = SnapshotFiles::file_bytes(bytes);
    const std::lock_guard lock(mutex_);
    if (catalog_.find(label) == file_bytes) {
      catalog_.touch(label.key);
      adopted_.erase(label.key);
      return PageOpStatus::Done;
    }
    if (!can_queue(bytes)) return PageOpStatus::Busy;
    Task task{.label = label};
    if (catalog_.contains(label.key)) task.removals.push_back(label.key);
    catalog_.drop(label.key);
    if (catalog_.make_room(label, file_bytes, task.removals)) task.payload = take_buffer(bytes);
    collect_dropped();
    const bool accepted = task.payload.size() > 0;
    if (accepted) {
      fill({task.payload.data(), bytes});
      catalog_.add(label, file_bytes);
    }
    if (accepted || !task.removals.empty()) queue(std::move(task));
    return accepted ? PageOpStatus::Done : PageOpStatus::Failed;
  }

  PageOpStatus restore(const PageLabel& label, std::size_t bytes, const Use& use) override {
    std::unique_lock lock(mutex_);
    if (restore_from_queue(label, bytes, use)) return PageOpStatus::Done;
    if (!catalog_.contains(label.key)) return PageOpStatus::Failed;
    lock.unlock();
    if (read_buffer_.size() < bytes) {
      read_buffer_ = {};
      read_buffer_ = allocate(bytes);
      if (read_buffer_.size() < bytes) return PageOpStatus::Failed;
    }
    const std::span<std::byte> payload(read_buffer_.data(), bytes);
    const bool is_sound = files_.read(label, payload);
    lock.lock();
    if (!is_sound) {
      catalog_.drop(label.key);
      unreadable_.push_back(label.key);
      return PageOpStatus::Failed;
    }
    if (catalog_.contains(label.key)) catalog_.touch(label.key);
    read_here_.insert(label.key);
    lock.unlock();
    use(payload);
    return PageOpStatus::Done;
  }

  std::vector<PageLabel> labels() const override {
    const std::lock_guard lock(mutex_);
    return catalog_.labels();
  }

  std::vector<PageLabel> take_dropped() override {
    const std::lock_guard lock(mutex_);
    collect_dropped();
    std::erase_if(dropped_, [&](const auto& entry) { return catalog_.find(entry.second).has_value(); });
    return take_labels(dropped_);
  }

  std::vector<PageLabel> take_adopted() override {
    const std::lock_guard lock(mutex_);
    collect_dropped();
    return take_labels(adopted_);
  }

  void clear() override {
    const std::lock_guard lock(mutex_);
    Task task{.clears = true};
    for (const PageLabel& label : catalog_.labels()) {
      catalog_.drop(label.key);
      task.removals.push_back(label.key);
    }
    queue(std::move(task));
  }

  void flush() override {
    std::unique_lock lock(mutex_);
    queue({.surveys = true});
    wait_for_queued_tasks(lock);
    wait_for_queued_tasks(lock);  // The survey's evictions.
  }

 private:
  using Labels = std::unordered_map<PageKey, PageLabel, PageKeyHash>;
  using Keys = std::unordered_set<PageKey, PageKeyHash>;

  struct Task {
    std::vector<PageKey> removals;  // Done first, so that one process's files never exceed the cap.
    PageLabel label;
    Buffer payload;  // Empty when there is nothing to write.
    bool surveys = false;
    bool clears = false;  // Also removes the files that no survey has seen yet.
  };

  // Empty when there is no memory.
  static Buffer allocate(std::size_t bytes) {
    try {
      return Buffer(bytes);
    } catch (const Error&) {
      return {};
    }
  }

  static std::vector<PageLabel> take_labels(Labels& labels) {
    std::vector<PageLabel> taken;
    for (const auto& [key, label] : std::exchange(labels, {})) taken.push_back(label);
    return taken;
  }

  // --- With the mutex held. ---

  void queue(Task task) {
    queued_bytes_ += task.payload.size();
    tasks_.push_back(std::move(task));
    changed_.notify_all();
  }

  // Not for an empty queue, which a slow disk under load never has.
  void wait_for_queued_tasks(std::unique_lock<std::mutex>& lock) {
    const std::uint64_t last = tasks_done_ + tasks_.size();
    changed_.wait(lock, [&] { return tasks_done_ >= last; });
  }

  // One page's worth of the buffers is left for restores.
  bool can_queue(std::size_t bytes) const {
    return queued_bytes_ == 0 || queued_bytes_ + bytes + std::max(bytes, read_buffer_.size()) <= buffer_bytes_;
  }

  // A new buffer is made only when no spare one is left, so the spare and the queued ones stay within the bound.
  Buffer take_buffer(std::size_t bytes) {
    while (!spare_.empty()) {
      Buffer buffer = std::move(spare_.back());
      spare_.pop_back();
      if (buffer.size() == bytes) return buffer;
    }
    return allocate(bytes);
  }

  bool restore_from_queue(const PageLabel& label, std::size_t bytes, const Use& use) {
    const auto task = std::ranges::find_if(
        tasks_, [&](const Task& queued) { return queued.label == label && queued.payload.size() == bytes; });
    if (task == tasks_.end()) return false;
    use({task->payload.data(), bytes});
    return true;
  }

  // An entry that came and went unseen is not reported, so an idle process beside busy ones gathers nothing.
  void collect_dropped() {
    for (const PageLabel& label : catalog_.take_dropped()) {
      if (adopted_.erase(label.key) == 0) dropped_.emplace(label.key, label);
    }
  }

  // Returns the entries that are now over the cap.
  std::vector<PageKey> apply(const Survey::Changes& changes) {
    Keys queued;  // Their files are about to change again, so the catalog is right as it is.
    for (const Task& task : tasks_) {
      queued.insert(task.removals.begin(), task.removals.end());
      if (task.payload.size() > 0) queued.insert(task.label.key);
    }
    for (const PageKey& key : changes.gone) {
      if (!queued.contains(key)) catalog_.drop(key);
    }
    collect_dropped();
    const bool is_clearing = std::ranges::any_of(tasks_, &Task::clears);
    for (const auto& [label, file_bytes] : changes.used) {
      if (is_clearing || queued.contains(label.key)) continue;
      if (!catalog_.contains(label.key)) {
        catalog_.add(label, file_bytes);
        adopted_.emplace(label.key, label);
      } else if (!read_here_.contains(label.key)) {
        catalog_.touch(label.key);
      }
    }
    read_here_.clear();
    std::vector<PageKey> evicted;
    catalog_.make_room({}, 0, evicted);
    collect_dropped();
    return evicted;
  }

  // --- On the second thread. Those that take the lock let go of it while they wait for the disk. ---

  void remove_files(const std::vector<PageKey>& keys) {
    for (const PageKey& key : keys) {
      files_.remove(key);
      survey_.forget(key);
    }
  }

  std::vector<PageKey> listed_keys() const {
    const SnapshotFiles::Listing listing = files_.list();
    std::vector<PageKey> keys;
    keys.reserve(listing.used.size());
    for (const auto& [key, time] : listing.used) keys.push_back(key);
    return keys;
  }

  // Returns when to do it again.
  Clock::time_point survey(std::unique_lock<std::mutex>& lock, bool even_if_settled) {
    constexpr int kRestPerWork = 50;  // Listing takes at most 2% of a core.
    const Clock::time_point start = Clock::now();
    const std::vector<PageKey> unreadable = std::exchange(unreadable_, {});
    lock.unlock();
    for (const PageKey& key : unreadable) survey_.forget(key);
    const bool is_due = even_if_settled || !unreadable.empty() || survey_.is_due();
    const Survey::Changes changes = is_due ? survey_.take_changes() : Survey::Changes();
    lock.lock();
    if (std::vector<PageKey> evicted = is_due ? apply(changes) : std::vector<PageKey>(); !evicted.empty()) {
      queue({.removals = std::move(evicted)});
    }
    const Clock::time_point end = Clock::now();
    return end + std::max<Clock::duration>(survey_interval_, kRestPerWork * (end - start));
  }

  // The task stays in the queue, where a restore can find it, until its file is there.
  void carry_out(Task& task, std::unique_lock<std::mutex>& lock) {
    lock.unlock();
    remove_files(task.removals);
    if (task.clears) remove_files(listed_keys());
    const bool writes = task.payload.size() > 0;
    if (writes) write_file(task);
    lock.lock();
    if (!writes) return;
    if (failing_) catalog_.drop(task.label.key);
    queued_bytes_ -= task.payload.size();
    spare_.push_back(std::move(task.payload));
  }

  void write_file(const Task& task) {
    std::string fault;
    const SnapshotFiles::Time time = files_.write(task.label, {task.payload.data(), task.payload.size()}, fault);
    if (fault.empty()) {
      survey_.note_written(task.label.key, time);
    } else {
      survey_.forget(task.label.key);
      if (!failing_) {
        write_log(LogLevel::Warning, "cannot save snapshots in {}: {}", files_.directory().string(), fault);
      }
    }
    failing_ = !fault.empty();
  }

  void run_writer() {
    Clock::time_point next_survey = Clock::now() + survey_interval_;
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait_until(lock, next_survey, [&] { return closing_ || !tasks_.empty(); });
      if (closing_ && tasks_.empty()) return;
      if (Clock::now() >= next_survey) next_survey = survey(lock, false);
      if (tasks_.empty()) continue;
      if (tasks_.front().surveys) survey(lock, true);
      carry_out(tasks_.front(), lock);
      tasks_.pop_front();
      ++tasks_done_;
      changed_.notify_all();
    }
  }

  const SnapshotFiles files_;
  const std::uint64_t buffer_bytes_;
  const Clock::duration survey_interval_;
  Buffer read_buffer_;  // The caller's thread's.
  Survey survey_;       // The second thread's, like the next one.
  bool failing_ = false;

  mutable std::mutex mutex_;  // Guards the members below.
  std::condition_variable changed_;
  Catalog catalog_;
  Labels adopted_;
  Labels dropped_;
  Keys read_here_;                   // Since the last survey. The new time of their files is no news.
  std::vector<PageKey> unreadable_;  // Since the last survey. Their files may still be there.
  std::deque<Task> tasks_;
  std::uint64_t tasks_done_ = 0;
  std::uint64_t queued_bytes_ = 0;
  std::vector<Buffer> spare_;
  bool closing_ = false;

  std::thread writer_;
};

}  // namespace

std::unique_ptr<SnapshotStore> make_disk_store(const DiskStoreOptions& options) {
  return std::make_unique<DiskStore>(options);
}

}  // namespace tickwise
