#pragma once

#include <optional>
#include <system_error>
#include <vector>

#include "store/snapshot_files.h"

namespace tickwise {

// Finds what other processes have done to a directory of snapshots, by comparing each listing with the one before.
// One thread at a time calls it.
class Survey {
 public:
  struct Changes {
    std::vector<SnapshotFiles::Found> used;  // Written or read, the least recently first.
    std::vector<PageKey> gone;
    std::error_code error;  // The directory could not be listed.
  };

  explicit Survey(const SnapshotFiles& files) : files_(files) {}

  // Whether files may have come or gone. It costs one system call.
  bool is_due() const;
  Changes take_changes();

  // What this process does itself is no change.
  void note_written(const PageKey& key, SnapshotFiles::Time time) { known_[key] = time; }
  // If the file is there at the next listing, it counts as new.
  void forget(const PageKey& key) { known_.erase(key); }

 private:
  const SnapshotFiles& files_;
  decltype(SnapshotFiles::Listing::used) known_;
  std::optional<SnapshotFiles::Time> last_change_;
  bool settled_ = false;
};

}  // namespace tickwise
