#include "cli/batch/request_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/units.h"
#include "cli/batch/local_server.h"
#include "server/fields.h"

namespace tickwise::cli {
namespace {

[[noreturn]] void refuse_line(const char* code, const char* field, const std::string& cause) {
  throw Error(Status::InvalidArgument, fmt::format("{}: {}", field, cause), field, code);
}

json::object object_of(const LineReader::Line& text) {
  constexpr std::string_view kAdvice = "each line must be one whole JSON object";
  try {
    require_text(text);
    json::value value = parse_json_line(text.bytes, kAdvice);
    if (!value.is_object()) refuse("{}", kAdvice);
    return std::move(value.get_object());
  } catch (const Error& error) {
    throw Error(Status::InvalidArgument, error.what(), {}, text.too_long ? "request_too_large" : "invalid_json_line");
  }
}

void require_route(std::string_view method, std::string_view url) {
  if (method != "POST") refuse_line("invalid_method", "method", fmt::format("it must be POST, not {}", quote(method)));
  if (std::ranges::count(LocalServer::urls(), url) > 0) return;
  refuse_line("invalid_url", "url",
              fmt::format("{} is not one of {}", quote(url), fmt::join(LocalServer::urls(), ", ")));
}

[[noreturn]] void refuse_with_errno(const std::string& subject) {
  refuse("{}: {}", subject, std::generic_category().message(errno));
}

auto version_of(const struct stat& status) {
  return std::tuple(status.st_dev, status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

}  // namespace

RequestFile::RequestFile(const std::string& path, std::uint64_t max_body_bytes)
    : path_(path == "-" ? "standard input" : path), max_body_bytes_(max_body_bytes) {
  Descriptor source(path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
  if (source.get() < 0 || ::fstat(source.get(), &status_) != 0) refuse_with_errno(path_);
  if (!S_ISREG(status_.st_mode) && !S_ISFIFO(status_.st_mode) && !S_ISSOCK(status_.st_mode)) {
    refuse("{}: the input must be a file or a pipe", path_);
  }
  is_copy_ = path == "-" || !S_ISREG(status_.st_mode);
  if (is_copy_) {
    copy_from(source);
  } else {
    file_ = std::move(source);
  }
  rewind();
}

void RequestFile::copy_from(const Descriptor& source) {
  const char* variable = std::getenv("TMPDIR");
  const std::string folder = variable != nullptr && *variable != '\0' ? variable : "/tmp";
  const std::string copying = fmt::format("{}: copying it to {} (TMPDIR)", path_, folder);
  std::string name = folder + "/tickwise-batch-XXXXXX";
  file_ = Descriptor(::mkostemp(name.data(), O_CLOEXEC));
  if (file_.get() < 0) refuse_with_errno(copying);
  ::unlink(name.c_str());
  std::string buffer(std::size_t{64} << 10, '\0');
  while (const ssize_t count = source.read(buffer.data(), buffer.size())) {
    if (count < 0) refuse_with_errno(path_);
    if (!file_.write_all(std::string_view(buffer).substr(0, count))) refuse_with_errno(copying);
  }
}

void RequestFile::rewind() {
  if (::lseek(file_.get(), 0, SEEK_SET) != 0) refuse_with_errno(path_);
  lines_.emplace(file_.get(), path_);
  line_of_id_.clear();
}

std::optional<BatchLine> RequestFile::next() {
  std::optional<LineReader::Line> text;
  do {
    text = lines_->next(/*may_wait=*/true);
  } while (text && !text->too_long && text->bytes.find_first_not_of(" \t") == std::string::npos);
  require_unchanged();
  if (!text) return std::nullopt;

  BatchLine line{.number = text->number};
  try {
    read_request(*text, line);
    line.key = digest_of(line.body, digest_of(line.url).low);
  } catch (const Error& error) {
    line.fault.emplace(error.status(), error.what(), error.field(),
                       error.code().empty() ? "invalid_request" : error.code());
    line.key = digest_of(error.what(), line.number);
  }
  const Digest id = digest_of(line.custom_id, line.key.low);
  line.key = {line.key.high ^ id.high, id.low};
  return line;
}

void RequestFile::read_request(const LineReader::Line& text, BatchLine& line) {
  const json::value value = object_of(text);
  const server::Fields fields(value);
  claim_id(fields.required_string("custom_id"), line);
  const std::string_view method = fields.required_string("method");
  line.url = fields.required_string("url");
  require_route(method, line.url);
  const server::Fields body = fields.required_object("body");
  if (body.boolean("stream").value_or(false)) {
    refuse_line("streaming_unsupported", "body.stream", "a batch's answers are not streamed");
  }
  line.model = body.string("model").value_or("");
  line.body = fields.object_text("body");
  if (line.body.size() > max_body_bytes_) {
    refuse_line("request_too_large", "body",
                fmt::format("it exceeds the limit of {} that --memory leaves", format_size(max_body_bytes_)));
  }
}

// A repeat's result gets no custom_id, or it would hide the first one's from a reader who looks results up by id.
void RequestFile::claim_id(std::string_view custom_id, BatchLine& line) {
  if (custom_id.empty()) refuse_field("custom_id", "it is empty");
  const auto [first, is_new] = line_of_id_.emplace(digest_of(custom_id), line.number);
  if (!is_new) {
    refuse_line("duplicate_custom_id", "custom_id",
                fmt::format("line {} has {} already", first->second, quote(custom_id)));
  }
  line.custom_id = custom_id;
}

void RequestFile::require_unchanged() const {
  struct stat now {};
  if (is_copy_ || (::stat(path_.c_str(), &now) == 0 && version_of(now) == version_of(status_))) return;
  refuse("{}: it changed while the batch ran; run the command again to resume", path_);
}

}  // namespace tickwise::cli
