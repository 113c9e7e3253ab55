#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <unordered_map>

#include "cache/page_label.h"

namespace tickwise {

// A directory with one file for each snapshot, in the format that docs/caching.md describes.
// Files whose names are not of that form are never touched. Several threads and processes may use it at once.
class SnapshotFiles {
 public:
  using Time = std::chrono::nanoseconds;  // Since the epoch, by the file system's clock.

  struct Listing {
    std::unordered_map<PageKey, Time, PageKeyHash> used;  // When each entry was last written or read.
    bool has_partial_files = false;
    std::error_code error;
  };

  struct Found {
    PageLabel label;
    std::uint64_t file_bytes = 0;
  };

  // Makes the directory when it is missing. Throws Error when it cannot be used.
  explicit SnapshotFiles(const std::filesystem::path& directory);

  static std::uint64_t file_bytes(std::size_t payload_bytes);

  // Also removes the partial files that no process is writing any more.
  Listing list() const;
  // When a file last came or went.
  Time last_change() const;

  // These two remove a damaged file, with a warning. They quietly fail for one that another process has evicted.
  std::optional<Found> read_label(const PageKey& key) const;
  bool read(const PageLabel& label, std::span<std::byte> payload) const;

  // A file appears whole or not at all. Returns its time, or sets `fault`.
  Time write(const PageLabel& label, std::span<const std::byte> payload, std::string& fault) const;
  void remove(const PageKey& key) const;

  const std::filesystem::path& directory() const { return directory_; }

 private:
  void discard(const PageKey& key, const std::string& fault) const;
  std::filesystem::path path_of(const PageKey& key) const;

  std::filesystem::path directory_;
};

}  // namespace tickwise
