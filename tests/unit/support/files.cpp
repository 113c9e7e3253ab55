#include "support/files.h"

#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <string>

namespace tickwise::test {
namespace {

namespace fs = std::filesystem;

fs::path existing(fs::path path, const std::string& remedy) {
  if (!fs::exists(path)) throw std::runtime_error(path.string() + " is missing; run `" + remedy + "`");
  return path;
}

fs::path cache_home() {
  if (const char* cache = std::getenv("XDG_CACHE_HOME")) return cache;
  const char* home = std::getenv("HOME");
  return fs::path(home != nullptr ? home : ".") / ".cache";
}

}  // namespace

fs::path fixture(std::string_view name) {
  return existing(fs::path(TICKWISE_FIXTURES) / name, "make oracle");
}

fs::path test_data(std::string_view name) {
  return existing(cache_home() / "tickwise/test-data" / name, "make test-data");
}

TempDir::TempDir() {
  std::string pattern = (fs::temp_directory_path() / "tickwise-test-XXXXXX").string();
  if (::mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempDir::write(std::string_view name, std::string_view content) const {
  fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  fs::remove(file);  // It may be a link to a file that must stay as it is.
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

}  // namespace tickwise::test
