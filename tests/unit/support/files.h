#pragma once

#include <filesystem>
#include <string_view>

namespace tickwise::test {

// A committed file or folder below tests/fixtures. Throws when it is missing.
std::filesystem::path fixture(std::string_view name);

// A file or folder that `make test-data` downloads. Throws when it is missing.
std::filesystem::path test_data(std::string_view name);

// An empty folder that is removed with everything in it.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }

  // Makes or replaces a file, and the folders above it. Returns its path.
  std::filesystem::path write(std::string_view name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

}  // namespace tickwise::test
