#include "store/snapshot_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <optional>
#include <system_error>
#include <type_traits>

#include "base/error.h"
#include "base/log.h"

namespace tickwise {
namespace {

namespace fs = std::filesystem;

constexpr std::array<char, 8> kMagic = {'T', 'I', 'C', 'K', 'W', 'K', 'V', '\n'};
constexpr std::uint32_t kVersion = 1;
constexpr std::string_view kSuffix = ".twkv";
constexpr std::string_view kPartialSuffix = ".twkv-partial";
constexpr std::size_t kWordDigits = 16;

struct Header {
  std::array<char, 8> magic = kMagic;
  std::uint32_t version = kVersion;
  std::int32_t count = 0;
  PageKey key;
  PageKey parent;
  std::array<Token, kPageTokens> tokens{};
  std::uint64_t payload_bytes = 0;
  std::uint64_t payload_checksum = 0;
  std::uint64_t checksum = 0;  // Of the fields before it.

  PageLabel label() const { return {key, parent, count, tokens}; }
  std::uint64_t own_checksum() const { return XXH3_64bits(this, sizeof(Header) - sizeof(checksum)); }
};
static_assert(sizeof(Header) == 200 && std::has_unique_object_representations_v<Header>);

std::string last_error() {
  return std::generic_category().message(errno);
}

class File {
 public:
  // Links are not followed, and a named pipe is not waited for.
  File(const fs::path& path, int flags)
      : descriptor_(::open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, S_IRUSR | S_IWUSR)) {}
  ~File() {
    if (is_open()) ::close(descriptor_);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  bool is_open() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }

  bool read(std::span<std::byte> bytes) const { return transfer(::read, bytes); }
  bool write(std::span<const std::byte> bytes) const { return transfer(::write, bytes); }

 private:
  template <class Call, class Bytes>
  bool transfer(Call call, Bytes bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = call(descriptor_, bytes.data(), bytes.size());
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return false;
      bytes = bytes.subspan(count);
    }
    return true;
  }

  int descriptor_;
};

// Returns what is wrong with the file, or an empty string.
std::string read_header(const File& file, const PageKey& key, Header& header, struct stat& status) {
  if (!file.is_open() || ::fstat(file.descriptor(), &status) != 0) return last_error();
  if (!S_ISREG(status.st_mode)) return "not a regular file";
  if (status.st_uid != ::geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) return "another user can write it";
  if (!file.read(std::as_writable_bytes(std::span(&header, 1)))) return "cut short";
  if (header.magic != kMagic) return "not a snapshot";
  if (header.version != kVersion) return fmt::format("format version {}, not {}", header.version, kVersion);
  if (header.checksum != header.own_checksum()) return "damaged header";
  if (header.payload_bytes != status.st_size - sizeof(Header)) return "wrong length";
  if (header.count < 1 || header.count > kPageTokens || header.key != key ||
      header.label() != make_label(header.parent, header.label().tokens())) {
    return "its name does not match its tokens";
  }
  return {};
}

std::string hex(const PageKey& key) {
  return fmt::format("{:016x}{:016x}", key.words[0], key.words[1]);
}

std::optional<PageKey> key_in_name(std::string_view name, std::string_view suffix) {
  if (name.size() != 2 * kWordDigits + suffix.size() || !name.ends_with(suffix)) return std::nullopt;
  PageKey key;
  for (std::size_t word = 0; word < key.words.size(); ++word) {
    const std::string_view digits = name.substr(word * kWordDigits, kWordDigits);
    std::from_chars(digits.data(), digits.data() + digits.size(), key.words[word], 16);
  }
  return name.starts_with(hex(key)) ? std::optional(key) : std::nullopt;
}

}  // namespace

SnapshotFiles::SnapshotFiles(const fs::path& directory) : directory_(directory / "snapshots") {
  // Only the inner directory is ours to close: the outer one may be shared with other things.
  std::error_code error;
  if (fs::create_directories(directory, error)) ::chmod(directory.c_str(), S_IRWXU);
  if (error) refuse("cache directory {}: {}", directory.string(), error.message());
  if (::mkdir(directory_.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    refuse("cache directory {}: {}", directory_.string(), last_error());
  }
  const File opened(directory_, O_RDONLY | O_DIRECTORY);
  struct stat status {};
  if (!opened.is_open() || ::fstat(opened.descriptor(), &status) != 0) {
    refuse("cache directory {}: {}", directory_.string(), last_error());
  }
  if (status.st_uid != ::geteuid()) refuse("cache directory {}: it belongs to another user", directory_.string());
  if ((status.st_mode & ACCESSPERMS) != S_IRWXU && ::fchmod(opened.descriptor(), S_IRWXU) != 0) {
    refuse("cache directory {}: cannot make it private: {}", directory_.string(), last_error());
  }
}

std::uint64_t SnapshotFiles::file_bytes(std::size_t payload_bytes) {
  return sizeof(Header) + payload_bytes;
}

std::vector<SnapshotFiles::Found> SnapshotFiles::scan() const {
  std::vector<std::pair<std::pair<std::int64_t, std::int64_t>, Found>> dated;
  std::error_code error;
  for (fs::directory_iterator entry(directory_, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (key_in_name(name, kPartialSuffix)) ::unlink(entry->path().c_str());
    const std::optional<PageKey> key = key_in_name(name, kSuffix);
    if (!key) continue;
    Header header;
    struct stat status {};
    if (const std::string fault = read_header(File(entry->path(), O_RDONLY), *key, header, status); !fault.empty()) {
      discard(*key, fault);
      continue;
    }
    dated.push_back(
        {{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, {header.label(), file_bytes(header.payload_bytes)}});
  }
  if (error) refuse("cache directory {}: {}", directory_.string(), error.message());
  std::ranges::sort(dated, {}, [](const auto& entry) { return entry.first; });
  std::vector<Found> found;
  found.reserve(dated.size());
  for (const auto& entry : dated) found.push_back(entry.second);
  return found;
}

// There is no fsync: what a power cut leaves of a file fails its checksum, and costs only that entry.
std::string SnapshotFiles::write(const PageLabel& label, std::span<const std::byte> payload) const {
  Header header{.count = label.count,
                .key = label.key,
                .parent = label.parent,
                .tokens = label.slots,
                .payload_bytes = payload.size(),
                .payload_checksum = XXH3_64bits(payload.data(), payload.size())};
  header.checksum = header.own_checksum();
  const fs::path partial = directory_ / (hex({random_bits(), random_bits()}) + std::string(kPartialSuffix));
  const File file(partial, O_WRONLY | O_CREAT | O_EXCL);
  if (file.is_open() && file.write(std::as_bytes(std::span(&header, 1))) && file.write(payload) &&
      ::rename(partial.c_str(), path_of(label.key).c_str()) == 0) {
    return {};
  }
  std::string fault = last_error();
  ::unlink(partial.c_str());
  return fault;
}

// Reads rather than maps, because a mapped file that shrinks or cannot be read ends the process.
std::string SnapshotFiles::read(const PageLabel& label, std::span<std::byte> payload) const {
  const File file(path_of(label.key), O_RDONLY);
  Header header;
  struct stat status {};
  if (std::string fault = read_header(file, label.key, header, status); !fault.empty()) return fault;
  if (header.label() != label) return "it holds other tokens";
  if (header.payload_bytes != payload.size()) return "its page has another size";
  if (!file.read(payload)) return "cut short";
  if (header.payload_checksum != XXH3_64bits(payload.data(), payload.size())) return "wrong checksum";
  ::futimens(file.descriptor(), nullptr);  // The order of eviction after a restart.
  return {};
}

void SnapshotFiles::remove(const PageKey& key) const {
  ::unlink(path_of(key).c_str());
}

void SnapshotFiles::discard(const PageKey& key, const std::string& fault) const {
  write_log(LogLevel::Warning, "dropped the snapshot {}: {}", path_of(key).string(), fault);
  remove(key);
}

fs::path SnapshotFiles::path_of(const PageKey& key) const {
  return directory_ / (hex(key) + std::string(kSuffix));
}

}  // namespace tickwise
