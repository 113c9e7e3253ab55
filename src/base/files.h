#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace tickwise {

// A regular file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(std::filesystem::path path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::span<const std::byte> bytes() const { return {data_, size_}; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_), size_}; }

  // Takes a part of bytes() out of resident memory. It can still be read.
  void release(std::span<const std::byte> part) const;

 private:
  std::filesystem::path path_;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

// Refuses the pointer that Git leaves in place of a large file when Git LFS is not installed.
void refuse_lfs_pointer(const MappedFile& file);

std::string_view without_byte_order_mark(std::string_view text);

// A UTF-8 file's content, without a byte-order mark. Every error names the file.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace tickwise
