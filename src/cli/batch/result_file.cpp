#include "cli/batch/result_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "server/responses.h"

namespace tickwise::cli {
namespace {

// Then come 32 hexadecimal digits of the key, 8 of the models and 8 of the checksum. 1 is the format's version.
constexpr std::string_view kLineStart = R"({"id":"batch_req_tw1_)";
constexpr std::string_view kStartOfAnyVersion = kLineStart.substr(0, kLineStart.size() - 2);
constexpr std::size_t kIdEnd = kLineStart.size() + 48;
constexpr std::string_view kOtherOutput = "name another output with -o";

struct Stamp {
  Digest key;
  std::uint32_t models = 0;

  // The line up to the end of its id. `rest` is all that follows.
  std::string head_for(std::string_view rest) const {
    const auto checksum = static_cast<std::uint32_t>(digest_of(rest, key.high ^ key.low ^ models).low);
    return fmt::format("{}{:016x}{:016x}{:08x}{:08x}", kLineStart, key.high, key.low, models, checksum);
  }
};

// Nothing unless the line is just as it was written.
std::optional<Stamp> stamp_of(std::string_view line) {
  if (line.size() < kIdEnd) return std::nullopt;
  const char* digits = line.data() + kLineStart.size();
  Stamp stamp;
  std::from_chars(digits, digits + 16, stamp.key.high, 16);
  std::from_chars(digits + 16, digits + 32, stamp.key.low, 16);
  std::from_chars(digits + 32, digits + 40, stamp.models, 16);
  return line.starts_with(stamp.head_for(line.substr(kIdEnd))) ? std::optional(stamp) : std::nullopt;
}

// A kill leaves the start of a line. A power cut may leave zeros as well.
bool is_torn_result(std::string_view tail, bool follows_results) {
  const std::string_view start = tail.substr(0, tail.find_last_not_of('\0') + 1);
  if (start.empty()) return follows_results || tail.empty();
  return start.starts_with(kLineStart) || kLineStart.starts_with(start);
}

bool is_same_file(const struct stat& one, const struct stat& other) {
  return one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

// Opened anew, a file that the shell has redirected it to would have two offsets, and writes would overlap.
bool names_standard_output(std::string_view path) {
  return path.empty() || path == "-" || path == "/dev/stdout" || path == "/dev/fd/1" || path == "/proc/self/fd/1";
}

}  // namespace

ResultFile::ResultFile(const std::string& path, const struct stat& input, std::string_view models, bool retry_failed)
    : is_standard_output_(names_standard_output(path)),
      path_(is_standard_output_ ? "standard output" : path),
      models_(static_cast<std::uint32_t>(digest_of(models).low)) {
  open_and_lock(input);
  if (!can_resume_) return;
  size_ = each_line([&](std::string_view text, std::int64_t number) { index(text, number, retry_failed); });
}

void ResultFile::open_and_lock(const struct stat& input) {
  struct stat opened {};
  struct stat named {};
  // Another run may put a rewritten file in its place between our opening and locking it.
  do {
    file_ = Descriptor(is_standard_output_ ? ::dup(STDOUT_FILENO)
                                           : ::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    if (file_.get() < 0 || ::fstat(file_.get(), &opened) != 0) fail_with(errno);
    if (S_ISREG(opened.st_mode) && is_same_file(opened, input))
      refuse("{}: this is the input; {}", path_, kOtherOutput);
    if (S_ISBLK(opened.st_mode)) refuse("{}: this is a disk; {}", path_, kOtherOutput);
    if (is_standard_output_ || !S_ISREG(opened.st_mode)) return;
    if (struct stat log{}; ::fstat(STDERR_FILENO, &log) == 0 && is_same_file(opened, log)) {
      refuse("{}: standard error goes there too, and would spoil the results; {}", path_, kOtherOutput);
    }
    if (::flock(file_.get(), LOCK_EX | LOCK_NB) != 0) {
      if (errno == EWOULDBLOCK) refuse("{}: another `tickwise batch` is writing to it", path_);
      fail_with(errno);
    }
    if (::stat(path_.c_str(), &named) != 0) fail_with(errno);
  } while (!is_same_file(opened, named));
  can_resume_ = true;
}

std::uint64_t ResultFile::each_line(const Visit& visit) const {
  constexpr std::size_t kResidentBytes = 8 << 20;
  const MappedFile file(path_);
  std::string_view rest = without_byte_order_mark(file.text());
  std::size_t released = 0;
  std::int64_t number = 1;
  for (std::size_t end = 0; (end = rest.find('\n')) != std::string_view::npos; ++number) {
    // An editor with which somebody deleted a line may have changed the line ends.
    const std::string_view text = rest.substr(0, end > 0 && rest[end - 1] == '\r' ? end - 1 : end);
    if (!text.empty()) visit(text, number);
    rest.remove_prefix(end + 1);
    const std::size_t read = file.text().size() - rest.size() - released;
    if (read < kResidentBytes) continue;
    file.release(file.bytes().subspan(std::exchange(released, released + read), read));
  }
  if (!is_torn_result(rest, !entries_.empty())) {
    refuse("{}: line {} is not a result of `tickwise batch`, so the file is left as it is; {}", path_, number,
           kOtherOutput);
  }
  return file.text().size() - rest.size();
}

void ResultFile::index(std::string_view text, std::int64_t number, bool retry_failed) {
  const std::optional<Stamp> stamp = stamp_of(text);
  if (text.starts_with(kStartOfAnyVersion) && !text.starts_with(kLineStart)) {
    refuse("{}: line {} is in a format that this version of Tickwise does not know; use a newer one, or {}", path_,
           number, kOtherOutput);
  }
  if (!stamp) {
    refuse("{}: line {} is not a result as `tickwise batch` wrote it, so the file is left as it is; {}", path_, number,
           kOtherOutput);
  }
  // The custom_id before it cannot hold a bare quote.
  const std::string_view response = text.substr(std::min(text.find(R"(,"response":)"), text.size()));
  const bool answered = response.starts_with(R"(,"response":{"status_code":200,)");
  // Any other failure, such as a timeout, need not happen again.
  const bool refused =
      response.starts_with(R"(,"response":null)") || response.starts_with(R"(,"response":{"status_code":400,)");
  const bool same_models = stamp->models == models_;
  if (answered && !same_models) {
    refuse("{}: line {} was answered with another --model; use that again, or {}", path_, number, kOtherOutput);
  }
  const auto [first, is_new] =
      entries_.emplace(stamp->key, Entry{number, answered, answered || (refused && same_models && !retry_failed)});
  if (!is_new) refuse("{}: line {} repeats line {}; delete one of them", path_, number, first->second.line);
}

ResultFile::Earlier ResultFile::keep(const Digest& key) {
  const auto found = entries_.find(key);
  if (found == entries_.end() || !found->second.reusable) return Earlier::Nothing;
  found->second.kept = true;
  return found->second.answered ? Earlier::Answered : Earlier::Failed;
}

void ResultFile::settle() {
  if (!can_resume_) return;
  std::int64_t stale = 0;
  std::int64_t first = 0;
  for (const auto& [key, entry] : entries_) {
    if (entry.answered && !entry.kept) first = stale++ == 0 ? entry.line : std::min(first, entry.line);
  }
  if (stale > 0) {
    refuse("{}: line {} answers a request that the input no longer has{}; restore the input, delete {}, or {}", path_,
           first, stale > 1 ? fmt::format(", and so do {} more", stale - 1) : "",
           stale > 1 ? "those lines" : "that line", kOtherOutput);
  }
  if (std::ranges::any_of(entries_, [](const auto& item) { return !item.second.kept; })) return rewrite();
  if (::ftruncate(file_.get(), static_cast<off_t>(size_)) != 0) fail_with(errno);
}

// Into a new file that then takes the name, so that a kill or a full disk leaves the old one whole.
void ResultFile::rewrite() {
  const std::string target = std::filesystem::canonical(path_);
  std::string partial = target + ".partial-XXXXXX";
  Descriptor copy(::mkostemp(partial.data(), O_APPEND | O_CLOEXEC));
  if (copy.get() < 0) {
    fail(Status::Unknown, "{}: to remove failures from it, a copy must be made in its folder: {}", path_,
         std::generic_category().message(errno));
  }
  size_ = 0;
  try {
    each_line([&](std::string_view text, std::int64_t) {
      if (!entries_.at(stamp_of(text).value().key).kept) return;
      if (!copy.write_all(text) || !copy.write_all("\n")) fail_with(errno);
      size_ += text.size() + 1;
    });
    struct stat old {};
    if (::fstat(file_.get(), &old) != 0 || ::fchmod(copy.get(), old.st_mode & ACCESSPERMS) != 0 ||
        ::flock(copy.get(), LOCK_EX | LOCK_NB) != 0 || ::fsync(copy.get()) != 0 ||
        ::rename(partial.c_str(), target.c_str()) != 0) {
      fail_with(errno);
    }
  } catch (...) {
    ::unlink(partial.c_str());
    throw;
  }
  file_ = std::move(copy);
}

void ResultFile::write(const BatchLine& line, const http::Response& response) {
  const auto id = std::ranges::find(response.headers, "X-Request-Id", &http::Header::name);
  // A route without receipts, such as /tokenize, gives its requests no id.
  const std::string request_id = id != response.headers.end() ? id->value : fmt::format("req_{:016x}", line.key.low);
  append(line, fmt::format(R"("response":{{"status_code":{},"request_id":{},"body":{}}},"error":null)", response.status,
                           server::json_string(request_id), response.body));
}

void ResultFile::write_fault(const BatchLine& line) {
  const Error& fault = line.fault.value();
  append(line, fmt::format(R"("response":null,"error":{{"code":{},"message":{},"param":{},"line":{}}})",
                           server::json_string(fault.code()), server::json_string(fault.what()),
                           server::string_or_null(fault.field()), line.number));
}

void ResultFile::append(const BatchLine& line, std::string_view members) {
  std::string text = fmt::format(R"(","custom_id":{},{}}})", server::string_or_null(line.custom_id), members);
  std::erase(text, '\n');  // In JSON it can only stand between values.
  text.insert(0, Stamp{line.key, models_}.head_for(text)).push_back('\n');
  if (file_.write_all(text)) {
    size_ += text.size();
    return;
  }
  const int cause = errno;
  // Should this fail too, the next run removes the torn line.
  [[maybe_unused]] const bool is_whole = can_resume_ && ::ftruncate(file_.get(), static_cast<off_t>(size_)) == 0;
  fail_with(cause);
}

void ResultFile::finish() {
  if (can_resume_ && ::fsync(file_.get()) != 0) fail_with(errno);
}

void ResultFile::fail_with(int cause) const {
  fail(Status::Unknown, "{}: {}{}", path_, std::generic_category().message(cause),
       can_resume_ ? "; once that is mended, the same command resumes" : "");
}

}  // namespace tickwise::cli
