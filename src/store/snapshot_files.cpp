#include "store/snapshot_files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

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
      : descriptor_(::open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, S_IRUSR | S_IWUSR)),
        open_error_(is_open() ? 0 : errno) {}
  ~File() {
    if (is_open()) ::close(descriptor_);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  bool is_open() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }
  // It did not open, for a reason that is no fault of the file.
  bool is_out_of_reach() const {
    return open_error_ == ENOENT || open_error_ == ESTALE || open_error_ == EMFILE || open_error_ == ENFILE ||
           open_error_ == ENOMEM;
  }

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
  int open_error_;
};

SnapshotFiles::Time modified(const struct stat& status) {
  return std::chrono::seconds(status.st_mtim.tv_sec) + std::chrono::nanoseconds(status.st_mtim.tv_nsec);
}

// A writer locks its file before the first byte, and the lock dies with it. Age decides where there are no locks.
bool is_abandoned(const fs::path& partial, const struct stat& status) {
  if (std::chrono::system_clock::now().time_since_epoch() - modified(status) > std::chrono::minutes(10)) return true;
  if (status.st_size == 0) return false;
  const File file(partial, O_RDONLY);
  return file.is_open() && ::flock(file.descriptor(), LOCK_SH | LOCK_NB) == 0;
}

// Returns what is wrong with the file, or an empty string.
std::string read_header(const File& file, const PageKey& key, Header& header) {
  struct stat status {};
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

std::string read_entry(const File& file, const PageLabel& label, std::span<std::byte> payload) {
  Header header;
  if (std::string fault = read_header(file, label.key, header); !fault.empty()) return fault;
  if (header.label() != label) return "it holds other tokens";
  if (header.payload_bytes != payload.size()) return "its page has another size";
  if (!file.read(payload)) return "cut short";
  if (header.payload_checksum != XXH3_64bits(payload.data(), payload.size())) return "wrong checksum";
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

SnapshotFiles::Listing SnapshotFiles::list() const {
  Listing listing;
  for (fs::directory_iterator entry(directory_, listing.error); !listing.error && entry != fs::directory_iterator();
       entry.increment(listing.error)) {
    const fs::path& path = entry->path();
    const std::string name = path.filename();
    struct stat status {};
    if (::lstat(path.c_str(), &status) != 0) continue;
    if (const std::optional<PageKey> key = key_in_name(name, kSuffix)) {
      listing.used.emplace(*key, modified(status));
    } else if (key_in_name(name, kPartialSuffix)) {
      if (!is_abandoned(path, status) || ::unlink(path.c_str()) != 0) listing.has_partial_files = true;
    }
  }
  return listing;
}

SnapshotFiles::Time SnapshotFiles::last_change() const {
  struct stat status {};
  return ::stat(directory_.c_str(), &status) == 0 ? modified(status) : Time();
}

std::optional<SnapshotFiles::Found> SnapshotFiles::read_label(const PageKey& key) const {
  const File file(path_of(key), O_RDONLY);
  if (file.is_out_of_reach()) return std::nullopt;
  Header header;
  const std::string fault = read_header(file, key, header);
  if (fault.empty()) return Found{header.label(), file_bytes(header.payload_bytes)};
  discard(key, fault);
  return std::nullopt;
}

// There is no fsync: what a power cut leaves of a file fails its checksum, and costs only that entry.
SnapshotFiles::Time SnapshotFiles::write(const PageLabel& label, std::span<const std::byte> payload,
                                         std::string& fault) const {
  Header header{.count = label.count,
                .key = label.key,
                .parent = label.parent,
                .tokens = label.slots,
                .payload_bytes = payload.size(),
                .payload_checksum = XXH3_64bits(payload.data(), payload.size())};
  header.checksum = header.own_checksum();
  const fs::path partial = directory_ / (hex({random_bits(), random_bits()}) + std::string(kPartialSuffix));
  const File file(partial, O_WRONLY | O_CREAT | O_EXCL);
  if (file.is_open()) ::flock(file.descriptor(), LOCK_EX | LOCK_NB);
  struct stat status {};
  // Closing a copy of the descriptor keeps the lock, and makes NFS send the data before other machines see the name.
  if (file.is_open() && file.write(std::as_bytes(std::span(&header, 1))) && file.write(payload) &&
      ::close(::fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0)) == 0 && ::fstat(file.descriptor(), &status) == 0 &&
      ::rename(partial.c_str(), path_of(label.key).c_str()) == 0) {
    return modified(status);
  }
  fault = last_error();
  ::unlink(partial.c_str());
  return {};
}

// Reads rather than maps, because a mapped file that shrinks or cannot be read ends the process.
bool SnapshotFiles::read(const PageLabel& label, std::span<std::byte> payload) const {
  const File file(path_of(label.key), O_RDONLY);
  if (file.is_out_of_reach()) return false;
  if (const std::string fault = read_entry(file, label, payload); !fault.empty()) {
    discard(label.key, fault);
    return false;
  }
  ::futimens(file.descriptor(), nullptr);  // The order of eviction, for other processes and later ones.
  return true;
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
