#include "store/survey.h"

#include <algorithm>
#include <utility>

namespace tickwise {

bool Survey::is_due() const {
  return !settled_ || files_.last_change() != last_change_;
}

Survey::Changes Survey::take_changes() {
  const SnapshotFiles::Time change = files_.last_change();
  SnapshotFiles::Listing listing = files_.list();
  // File times are coarse, so a directory's is trusted only once two listings have seen the same.
  settled_ = std::exchange(last_change_, change) == change && !listing.has_partial_files && !listing.error;
  Changes changes{.error = listing.error};
  if (listing.error && listing.error != std::errc::no_such_file_or_directory) return changes;

  std::vector<std::pair<SnapshotFiles::Time, PageKey>> used;
  for (const auto& [key, time] : listing.used) {
    const auto known = known_.find(key);
    if (known == known_.end() || known->second != time) used.emplace_back(time, key);
  }
  std::ranges::sort(used);
  for (const auto& [time, key] : used) {
    if (const auto found = files_.read_label(key)) {
      changes.used.push_back(*found);
    } else {
      listing.used.erase(key);
    }
  }
  for (const auto& [key, time] : known_) {
    if (!listing.used.contains(key)) changes.gone.push_back(key);
  }
  known_ = std::move(listing.used);
  return changes;
}

}  // namespace tickwise
