#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "cache/page_label.h"

namespace tickwise {

// A directory with one file for each snapshot, in the format that docs/caching.md describes.
// Files whose names are not of that form are never touched. Methods may be called from several threads.
class SnapshotFiles {
 public:
  struct Found {
    PageLabel label;
    std::uint64_t file_bytes = 0;
  };

  // Makes the directory when it is missing. Throws Error when it cannot be used.
  explicit SnapshotFiles(const std::filesystem::path& directory);

  static std::uint64_t file_bytes(std::size_t payload_bytes);

  // The entries with a sound header, least recently used first. Removes the others, and what a crash left half written.
  std::vector<Found> scan() const;

  // These return what went wrong, or an empty string. A file appears whole or not at all.
  std::string write(const PageLabel& label, std::span<const std::byte> payload) const;
  std::string read(const PageLabel& label, std::span<std::byte> payload) const;

  void remove(const PageKey& key) const;
  // The same with a warning.
  void discard(const PageKey& key, const std::string& fault) const;

  const std::filesystem::path& directory() const { return directory_; }

 private:
  std::filesystem::path path_of(const PageKey& key) const;

  std::filesystem::path directory_;
};

}  // namespace tickwise
