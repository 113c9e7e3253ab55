#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace tickwise {

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) refuse("{}: {}", path_.string(), std::generic_category().message(errno));
  struct stat status {};
  const bool regular = ::fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  size_ = regular ? status.st_size : 0;
  void* mapping = size_ == 0 ? nullptr : ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int cause = errno;
  ::close(descriptor);
  if (!regular) refuse("{}: not a regular file", path_.string());
  if (mapping == MAP_FAILED) refuse("{}: {}", path_.string(), std::generic_category().message(cause));
  data_ = static_cast<std::byte*>(mapping);
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) ::munmap(data_, size_);
}

void MappedFile::release(std::span<const std::byte> part) const {
  if (part.empty()) return;
  const std::size_t offset = part.data() - data_;
  const std::size_t into_page = offset % ::sysconf(_SC_PAGESIZE);
  ::madvise(data_ + offset - into_page, part.size() + into_page, MADV_DONTNEED);
}

void refuse_lfs_pointer(const MappedFile& file) {
  if (without_byte_order_mark(file.text()).starts_with("version https://git-lfs.")) {
    refuse("{}: this is a Git LFS pointer, not the file itself; run `git lfs pull`", file.path().string());
  }
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.starts_with(kMark) ? text.substr(kMark.size()) : text;
}

std::string read_text_file(const std::filesystem::path& path) {
  constexpr std::size_t kMaxBytes = std::size_t{256} << 20;
  const MappedFile file(path);
  refuse_lfs_pointer(file);
  const std::string_view text = file.text();
  if (text.size() > kMaxBytes) refuse("{}: larger than the limit of 256 MiB for a text file", path.string());
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    refuse("{}: the file is UTF-16; save it as UTF-8", path.string());
  }
  return std::string(without_byte_order_mark(text));
}

}  // namespace tickwise
