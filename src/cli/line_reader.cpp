#include "cli/line_reader.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/json_values.h"
#include "base/units.h"
#include "base/utf8.h"

namespace tickwise::cli {
namespace {

[[noreturn]] void refuse_file(const std::string& name) {
  refuse("{}: {}", name, std::generic_category().message(errno));
}

bool wait_for_input(int descriptor, bool may_wait) {
  pollfd input{.fd = descriptor, .events = POLLIN};
  return ::poll(&input, 1, may_wait ? -1 : 0) != 0;
}

bool names_standard_input(const std::string& path) {
  return path.empty() || path == "-";
}

int open_lines(const std::string& path) {
  const int descriptor = names_standard_input(path) ? STDIN_FILENO : ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) refuse_file(path);
  return descriptor;
}

}  // namespace

LineReader::LineReader(const std::string& path)
    : LineReader(open_lines(path), names_standard_input(path) ? "standard input" : path) {
  owns_descriptor_ = !names_standard_input(path);
}

LineReader::LineReader(int descriptor, std::string name)
    : name_(std::move(name)), descriptor_(descriptor), buffer_(std::size_t{64} << 10, '\0') {
  struct stat status {};
  if (::fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode)) size_ = status.st_size;
}

LineReader::~LineReader() {
  if (owns_descriptor_) ::close(descriptor_);
}

std::optional<LineReader::Line> LineReader::next(bool may_wait) {
  while (!ended_) {
    if (unread_.empty()) {
      if (!wait_for_input(descriptor_, may_wait)) return std::nullopt;
      read_more();
      continue;
    }
    if (std::exchange(after_carriage_return_, false) && unread_.starts_with('\n')) unread_.remove_prefix(1);
    const std::size_t end = unread_.find_first_of("\r\n");
    if (!line_.too_long) line_.bytes += unread_.substr(0, end);
    if (line_.bytes.size() > kMaxLineBytes) line_ = {.number = line_.number, .too_long = true};
    if (end == std::string_view::npos) {
      unread_ = {};
      continue;
    }
    after_carriage_return_ = unread_[end] == '\r';
    unread_.remove_prefix(end + 1);
    return take_line();
  }
  if (line_.bytes.empty() && !line_.too_long) return std::nullopt;
  return take_line();
}

std::optional<double> LineReader::share_read() const {
  if (size_ == 0) return std::nullopt;
  return std::min(1.0, static_cast<double>(bytes_read_ - unread_.size()) / static_cast<double>(size_));
}

void LineReader::read_more() {
  const ssize_t count = ::read(descriptor_, buffer_.data(), buffer_.size());
  if (count < 0 && (errno == EINTR || errno == EAGAIN)) return;
  if (count < 0) refuse_file(name_);
  unread_ = std::string_view(buffer_).substr(0, count);
  if (bytes_read_ == 0 && (unread_.starts_with("\xFF\xFE") || unread_.starts_with("\xFE\xFF"))) {
    refuse("{}: the text is UTF-16; save it as UTF-8", name_);
  }
  bytes_read_ += count;
  ended_ = count == 0;
}

LineReader::Line LineReader::take_line() {
  Line line = std::exchange(line_, {.number = line_.number + 1});
  // On any line, because files that were joined with `cat` keep theirs.
  line.bytes.erase(0, line.bytes.size() - without_byte_order_mark(line.bytes).size());
  return line;
}

void require_text(const LineReader::Line& line) {
  if (line.too_long) refuse("it is longer than the limit of {}", format_size(LineReader::kMaxLineBytes));
  // NUL is valid UTF-8, but here it comes from UTF-16 or from a file that is not text.
  if (!is_valid_utf8(line.bytes) || line.bytes.find('\0') != std::string::npos) refuse("it is not UTF-8 text");
}

json::value parse_json_line(std::string_view line, std::string_view advice) {
  if (count_json_values(line) > kMaxJsonValues) refuse("it exceeds the limit of {} JSON values", kMaxJsonValues);
  try {
    return parse_json(line);
  } catch (const Error& error) {
    // The parser's own line number is always 1.
    constexpr std::string_view kLine = "line 1, ";
    std::string message = error.what();
    if (const std::size_t at = message.find(kLine); at != std::string::npos) message.erase(at, kLine.size());
    refuse("{}; {}", message, advice);
  }
}

}  // namespace tickwise::cli
