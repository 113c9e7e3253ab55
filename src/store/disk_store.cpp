#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "base/log.h"
#include "base/memory.h"
#include "store/catalog.h"
#include "store/snapshot_files.h"
#include "store/snapshot_store.h"
#include "tickwise/error.h"

namespace tickwise {
namespace {

// The caller's thread keeps the catalog and reads. A second thread writes and removes files, in the order asked.
class DiskStore final : public SnapshotStore {
 public:
  explicit DiskStore(const DiskStoreOptions& options)
      : files_(options.directory), catalog_(options.capacity), buffer_bytes_(options.buffer_bytes) {
    for (const SnapshotFiles::Found& found : files_.scan()) catalog_.add(found.label, found.file_bytes);
    std::vector<PageKey> evicted;
    catalog_.make_room({}, 0, evicted);
    for (const PageKey& key : evicted) files_.remove(key);
    catalog_.take_dropped();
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
    drop_lost();
    const std::uint64_t file_bytes = SnapshotFiles::file_bytes(bytes);
    if (catalog_.find(label) == file_bytes) {
      catalog_.touch(label.key);
      return PageOpStatus::Done;
    }
    if (!can_queue(bytes)) return PageOpStatus::Busy;
    Task task{.label = label};
    if (catalog_.contains(label.key)) task.removals.push_back(label.key);
    catalog_.drop(label.key);
    if (catalog_.make_room(label, file_bytes, task.removals)) task.payload = take_buffer(bytes);
    const bool accepted = task.payload.size() > 0;
    if (accepted) {
      fill({task.payload.data(), bytes});
      catalog_.add(label, file_bytes);
    }
    if (accepted || !task.removals.empty()) {
      const std::lock_guard lock(mutex_);
      queued_bytes_ += task.payload.size();
      tasks_.push_back(std::move(task));
    }
    changed_.notify_all();
    return accepted ? PageOpStatus::Done : PageOpStatus::Failed;
  }

  PageOpStatus restore(const PageLabel& label, std::size_t bytes, const Use& use) override {
    if (restore_from_queue(label, bytes, use)) return PageOpStatus::Done;
    drop_lost();
    if (!catalog_.contains(label.key)) return PageOpStatus::Failed;
    if (read_buffer_.size() < bytes) {
      read_buffer_ = {};
      read_buffer_ = allocate(bytes);
      if (read_buffer_.size() < bytes) return PageOpStatus::Failed;
    }
    const std::span<std::byte> payload(read_buffer_.data(), bytes);
    if (const std::string fault = files_.read(label, payload); !fault.empty()) {
      files_.discard(label.key, fault);
      catalog_.drop(label.key);
      return PageOpStatus::Failed;
    }
    catalog_.touch(label.key);
    use(payload);
    return PageOpStatus::Done;
  }

  std::vector<PageLabel> labels() const override { return catalog_.labels(); }

  std::vector<PageLabel> take_dropped() override {
    drop_lost();
    return catalog_.take_dropped();
  }

  void flush() override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return tasks_.empty(); });
  }

 private:
  struct Task {
    std::vector<PageKey> removals;  // Done first, so that the files never exceed the cap.
    PageLabel label;
    Buffer payload;  // Empty when there is nothing to write.
  };

  // Empty when there is no memory.
  static Buffer allocate(std::size_t bytes) {
    try {
      return Buffer(bytes);
    } catch (const Error&) {
      return {};
    }
  }

  // One page's worth of the buffers is left for restores.
  bool can_queue(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    return queued_bytes_ == 0 || queued_bytes_ + bytes + std::max(bytes, read_buffer_.size()) <= buffer_bytes_;
  }

  // A new buffer is made only when no spare one is left, so the spare and the queued ones stay within the bound.
  Buffer take_buffer(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    while (!spare_.empty()) {
      Buffer buffer = std::move(spare_.back());
      spare_.pop_back();
      if (buffer.size() == bytes) return buffer;
    }
    return allocate(bytes);
  }

  bool restore_from_queue(const PageLabel& label, std::size_t bytes, const Use& use) {
    const std::lock_guard lock(mutex_);
    const auto task = std::ranges::find_if(
        tasks_, [&](const Task& queued) { return queued.label == label && queued.payload.size() == bytes; });
    if (task == tasks_.end()) return false;
    use({task->payload.data(), bytes});
    return true;
  }

  void drop_lost() {
    const std::lock_guard lock(mutex_);
    for (const PageKey& key : lost_) catalog_.drop(key);
    lost_.clear();
  }

  void run_writer() {
    bool failing = false;
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return closing_ || !tasks_.empty(); });
      if (tasks_.empty()) return;
      // It stays in the queue, where a restore can find it, until its file is there.
      Task& task = tasks_.front();
      lock.unlock();
      for (const PageKey& key : task.removals) files_.remove(key);
      const bool writes = task.payload.size() > 0;
      if (writes) {
        const std::string fault = files_.write(task.label, {task.payload.data(), task.payload.size()});
        if (!fault.empty() && !failing) {
          write_log(LogLevel::Warning, "cannot save snapshots in {}: {}", files_.directory().string(), fault);
        }
        failing = !fault.empty();
      }
      lock.lock();
      if (writes) {
        if (failing) lost_.push_back(task.label.key);
        queued_bytes_ -= task.payload.size();
        spare_.push_back(std::move(task.payload));
      }
      tasks_.pop_front();
      changed_.notify_all();
    }
  }

  const SnapshotFiles files_;
  Catalog catalog_;
  const std::uint64_t buffer_bytes_;
  Buffer read_buffer_;

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  std::uint64_t queued_bytes_ = 0;
  std::vector<Buffer> spare_;
  std::vector<PageKey> lost_;  // Their files could not be written.
  bool closing_ = false;

  std::thread writer_;
};

}  // namespace

std::unique_ptr<SnapshotStore> make_disk_store(const DiskStoreOptions& options) {
  return std::make_unique<DiskStore>(options);
}

}  // namespace tickwise
