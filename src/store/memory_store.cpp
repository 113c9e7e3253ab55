#include <unistd.h>

#include <unordered_map>
#include <utility>

#include "base/memory.h"
#include "store/catalog.h"
#include "store/snapshot_store.h"
#include "tickwise/error.h"

namespace tickwise {
namespace {

class MemoryStore final : public SnapshotStore {
 public:
  explicit MemoryStore(std::uint64_t capacity) : catalog_(capacity) {}

  PageOpStatus save(const PageLabel& label, std::size_t bytes, const Fill& fill) override {
    if (holds(label, bytes)) return PageOpStatus::Done;
    drop(label.key);
    std::vector<PageKey> evicted;
    const bool fits = catalog_.make_room(label, resident_bytes(bytes), evicted);
    // An evicted entry's memory is resident already, which makes it several times quicker to fill.
    Buffer buffer;
    for (const PageKey& key : evicted) {
      Buffer freed = std::move(buffers_.extract(key).mapped());
      if (freed.size() == bytes) buffer = std::move(freed);
    }
    if (!fits) return PageOpStatus::Failed;
    try {
      if (buffer.size() != bytes) buffer = Buffer(bytes);
    } catch (const Error&) {
      return PageOpStatus::Failed;
    }
    fill({buffer.data(), bytes});
    buffers_.emplace(label.key, std::move(buffer));
    catalog_.add(label, resident_bytes(bytes));
    return PageOpStatus::Done;
  }

  PageOpStatus restore(const PageLabel& label, std::size_t bytes, const Use& use) override {
    if (!holds(label, bytes)) {
      drop(label.key);
      return PageOpStatus::Failed;
    }
    use({buffers_.at(label.key).data(), bytes});
    return PageOpStatus::Done;
  }

  std::vector<PageLabel> labels() const override { return catalog_.labels(); }
  std::vector<PageLabel> take_dropped() override { return catalog_.take_dropped(); }
  std::vector<PageLabel> take_adopted() override { return {}; }
  void flush() override {}

  void clear() override {
    for (const PageLabel& label : catalog_.labels()) drop(label.key);
  }

 private:
  static std::uint64_t resident_bytes(std::size_t bytes) { return round_up(bytes, ::sysconf(_SC_PAGESIZE)); }

  // Counts as a use.
  bool holds(const PageLabel& label, std::size_t bytes) {
    if (!catalog_.find(label) || buffers_.at(label.key).size() != bytes) return false;
    catalog_.touch(label.key);
    return true;
  }

  void drop(const PageKey& key) {
    catalog_.drop(key);
    buffers_.erase(key);
  }

  Catalog catalog_;
  std::unordered_map<PageKey, Buffer, PageKeyHash> buffers_;
};

}  // namespace

std::unique_ptr<SnapshotStore> make_memory_store(std::uint64_t capacity) {
  return std::make_unique<MemoryStore>(capacity);
}

}  // namespace tickwise
