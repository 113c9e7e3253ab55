#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "cache/page_label.h"
#include "cache/page_op.h"

namespace tickwise {

// The bytes of KV pages and of sequences' states, under a size cap.
// The least recently used go first, but never a prefix before what follows it.
// One store serves all models, because a label's key covers the model's fingerprint and the caller's scope.
// One thread at a time calls it. Trouble with memory or the disk costs entries and throws nothing.
class SnapshotStore {
 public:
  using Fill = std::function<void(std::span<std::byte>)>;
  using Use = std::function<void(std::span<const std::byte>)>;

  virtual ~SnapshotStore() = default;

  // Calls `fill` to write `bytes` bytes, unless the entry is there already or cannot be taken. Never waits for a disk.
  virtual PageOpStatus save(const PageLabel& label, std::size_t bytes, const Fill& fill) = 0;

  // Calls `use` only with an entry whose label, size and checksum are right. Any other is dropped.
  virtual PageOpStatus restore(const PageLabel& label, std::size_t bytes, const Use& use) = 0;

  // Everything in the store. At start these are the entries that earlier runs left.
  virtual std::vector<PageLabel> labels() const = 0;

  // The entries that were evicted or lost since the last call.
  virtual std::vector<PageLabel> take_dropped() = 0;

  // The entries that other processes have added since the last call.
  virtual std::vector<PageLabel> take_adopted() = 0;

  // Drops every entry, those of other processes too. Never waits for a disk.
  virtual void clear() = 0;

  // Waits until the saves and the clearing so far have reached the disk, as the destructor does, and until what other
  // processes have done so far is known. Any thread may call it.
  virtual void flush() = 0;
};

// Keeps at most `capacity` bytes resident.
std::unique_ptr<SnapshotStore> make_memory_store(std::uint64_t capacity);

struct DiskStoreOptions {
  std::filesystem::path directory;  // Made when missing.
  std::uint64_t capacity = 0;       // Bytes on disk, whichever process wrote them.
  // Resident memory for saves that wait for the disk and for one restore. Two entries' worth, if that is more.
  std::uint64_t buffer_bytes = std::uint64_t{32} << 20;
  // Between looks at what other processes have done to the directory. A large one is looked at less often.
  std::chrono::milliseconds survey_interval{500};
};

// Several processes may share a directory. Throws Error when it cannot be made or used.
std::unique_ptr<SnapshotStore> make_disk_store(const DiskStoreOptions& options);

}  // namespace tickwise
