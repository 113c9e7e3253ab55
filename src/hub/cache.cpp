#include "hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/ids.h"
#include "base/log.h"

namespace tickwise::hub {

namespace fs = std::filesystem;

OpenedFile::OpenedFile(fs::path path) : path_(std::move(path)) {
  fs::create_directories(path_.parent_path());
  open();
}

OpenedFile::~OpenedFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void OpenedFile::open() {
  descriptor_ = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_with_errno();
}

void OpenedFile::fail_with_errno() const {
  const std::string cause = std::generic_category().message(errno);
  fail(Status::Unknown, "{}: {}", path_.string(), cause);
}

void OpenedFile::lock() {
  while (true) {
    if (::flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
      // Some network file systems have no locks. There the checksum is the only guard.
      if (errno != EWOULDBLOCK) return;
      write_log(LogLevel::Info, "waiting for another download, which holds {}", path_.string());
      while (::flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
      }
    }
    // The last holder may have removed the file, and a lock on a removed file keeps nobody out.
    struct stat status {};
    if (::fstat(descriptor_, &status) != 0 || status.st_nlink > 0) return;
    ::close(descriptor_);
    open();
  }
}

void OpenedFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_with_errno();
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

void OpenedFile::clear() {
  if (::ftruncate(descriptor_, 0) != 0) fail_with_errno();
}

void OpenedFile::publish(const fs::path& destination) {
  if (::fsync(descriptor_) != 0) fail_with_errno();
  fs::rename(path_, destination);
}

RepoCache::RepoCache(const fs::path& root, std::string_view repo)
    : folder_(root / folder_of_repo(repo)), locks_(root / ".locks" / folder_of_repo(repo)) {}

std::string RepoCache::main_commit() const {
  const fs::path ref = folder_ / "refs/main";
  return fs::is_regular_file(ref) ? read_text_file(ref).substr(0, 40) : "";
}

std::vector<fs::path> RepoCache::snapshots() const {
  std::vector<fs::path> found;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / "snapshots", missing)) {
    if (entry.is_directory()) found.push_back(entry.path());
  }
  std::ranges::sort(found, std::greater(), [main = main_commit()](const fs::path& path) {
    return std::pair(path.filename() == main, fs::last_write_time(path));
  });
  return found;
}

void RepoCache::link(const std::string& commit, const std::string& name, const std::string& checksum) const {
  const fs::path link = snapshot(commit) / name;
  fs::create_directories(link.parent_path());
  if (fs::exists(link)) return;
  fs::remove(link);  // A link whose blob is gone.
  std::error_code unsupported;
  fs::create_symlink(blob(checksum).lexically_relative(link.parent_path()), link, unsupported);
  // On a file system without links, huggingface_hub too keeps the file in the snapshot itself.
  if (unsupported) fs::rename(blob(checksum), link);
}

void RepoCache::set_main(const std::string& commit) const {
  if (main_commit() == commit) return;  // So that a read-only cache that is up to date will do.
  fs::create_directories(folder_ / "refs");
  OpenedFile ref(folder_ / fmt::format("main.{:x}.incomplete", random_bits()));
  ref.append(commit);
  ref.publish(folder_ / "refs/main");
}

FileNames files_in(const fs::path& snapshot) {
  FileNames files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(snapshot, ignored)) {
    const std::string name = entry.path().lexically_relative(snapshot).string();
    if (entry.is_regular_file(ignored) && is_safe_file_name(name)) files.insert(name);
  }
  return files;
}

}  // namespace tickwise::hub
