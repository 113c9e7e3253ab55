#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "hub/selection.h"

namespace tickwise::hub {

// An open file that is closed, and so unlocked, with its owner.
class OpenedFile {
 public:
  // Makes the file and its folders where they are missing. Writes go to its end.
  explicit OpenedFile(std::filesystem::path path);
  ~OpenedFile();
  OpenedFile(const OpenedFile&) = delete;
  OpenedFile& operator=(const OpenedFile&) = delete;

  // Waits for the lock that Python's filelock takes too.
  void lock();
  void append(std::string_view bytes);
  void clear();
  // Puts the content on the disk, then gives it its final name.
  void publish(const std::filesystem::path& destination);

 private:
  void open();
  [[noreturn]] void fail_with_errno() const;

  std::filesystem::path path_;
  int descriptor_ = -1;
};

// One repository in the cache that we share with huggingface_hub:
//   blobs/<checksum>              a file's content
//   snapshots/<commit>/<name>     a link to its blob
//   refs/main                     the newest commit
class RepoCache {
 public:
  RepoCache(const std::filesystem::path& root, std::string_view repo);

  std::filesystem::path blob(const std::string& checksum) const { return folder_ / "blobs" / checksum; }
  std::filesystem::path lock_file(const std::string& checksum) const { return locks_ / (checksum + ".lock"); }
  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  // The main branch's first, then from the newest to the oldest.
  std::vector<std::filesystem::path> snapshots() const;

  void link(const std::string& commit, const std::string& name, const std::string& checksum) const;
  void set_main(const std::string& commit) const;

 private:
  std::string main_commit() const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

// Leaves out links whose blob is gone.
FileNames files_in(const std::filesystem::path& snapshot);

}  // namespace tickwise::hub
