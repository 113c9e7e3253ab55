#include "hub/remote_repo.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <optional>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/units.h"
#include "hub/checksum.h"

namespace tickwise::hub {
namespace {

using namespace std::chrono_literals;

std::optional<std::uint64_t> parse_count(std::string_view text) {
  std::uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(count) : std::nullopt;
}

// Empty when the value is no object or has no such string.
std::string string_in(const json::value& value, std::string_view key) {
  const json::value* member = value.is_object() ? value.get_object().if_contains(key) : nullptr;
  return member != nullptr && member->is_string() ? std::string(member->get_string()) : "";
}

std::string checksum_in_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

}  // namespace

RemoteRepo::RemoteRepo(std::string repo, Settings settings, bool persist)
    : repo_(std::move(repo)), http_(std::move(settings)) {
  if (persist) {
    with_retries([this] { read_listing(); });
  } else {
    read_listing();
  }
}

void RemoteRepo::read_listing() {
  constexpr std::size_t kMaxBytes = std::size_t{64} << 20;
  const std::string origin = origin_of(http_.settings().endpoint);
  std::string body;
  http_.get(fmt::format("{}/api/models/{}", http_.settings().endpoint, repo_), 0, [&](std::string_view bytes) {
    if (body.size() + bytes.size() > kMaxBytes) refuse("{}: its description is over the limit of 64 MiB", repo_);
    body += bytes;
  });
  check_status("");
  json::value listing;
  try {
    listing = parse_json(body);
  } catch (const Error&) {
    refuse("{}: {} did not answer with JSON, as a Hugging Face hub does", repo_, origin);
  }
  commit_ = string_in(listing, "sha");
  const json::value* siblings = is_sha1(commit_) ? listing.get_object().if_contains("siblings") : nullptr;
  if (siblings == nullptr || !siblings->is_array()) refuse("{}: {} named no commit or no files", repo_, origin);
  for (const json::value& sibling : siblings->get_array()) {
    std::string name = string_in(sibling, "rfilename");
    if (is_safe_file_name(name)) files_.insert(std::move(name));
  }
}

std::filesystem::path RemoteRepo::fetch(const std::string& name, const RepoCache& cache,
                                        const DownloadProgress& progress) {
  std::filesystem::path path = cache.snapshot(commit_) / name;
  if (std::filesystem::exists(path)) return path;
  File file;
  with_retries([&] { file = describe(name); });
  OpenedFile lock(cache.lock_file(file.checksum));
  lock.lock();
  if (std::filesystem::exists(path)) return path;
  const std::filesystem::path blob = cache.blob(file.checksum);
  if (!std::filesystem::exists(blob) || std::filesystem::file_size(blob) != file.size) download(file, blob, progress);
  cache.link(commit_, name, file.checksum);
  return path;
}

RemoteRepo::File RemoteRepo::describe(const std::string& name) {
  File file{name, fmt::format("{}/{}/resolve/{}/{}", http_.settings().endpoint, repo_, commit_, escape_url_path(name))};
  // Large files lie on another host, whose own ETag is not the checksum. The hub's redirect has the true one.
  http_.head(file.url, "X-Linked-Etag");
  check_status(name);
  const std::string linked = http_.header("X-Linked-Etag");
  file.checksum = checksum_in_etag(linked.empty() ? http_.header("ETag") : linked);
  std::optional<std::uint64_t> size = parse_count(http_.header("X-Linked-Size"));
  if (!size) {
    // A redirect's Content-Length is that of its own body.
    if (http_.status() != 200) http_.head(file.url, nullptr);
    check_status(name);
    size = parse_count(http_.header("Content-Length"));
  }
  if (!size || !(is_sha1(file.checksum) || is_sha256(file.checksum))) {
    refuse("{}: the hub gave no size or no checksum for {}", repo_, name);
  }
  file.size = *size;
  return file;
}

void RemoteRepo::download(const File& file, const std::filesystem::path& blob, const DownloadProgress& progress) {
  const std::filesystem::path partial_path = blob.string() + ".incomplete";
  OpenedFile partial(partial_path);
  if (std::filesystem::file_size(partial_path) > file.size) partial.clear();
  std::uint64_t done = std::filesystem::file_size(partial_path);
  const std::uint64_t room = std::filesystem::space(partial_path).available;
  if (file.size - done > room) {
    fail(Status::ResourceExhausted, "{}: {} needs {} more, but {} has {} free; HF_HOME moves the cache", repo_,
         file.name, format_size(file.size - done), blob.parent_path().string(), format_size(room));
  }
  // What an earlier run left may be damaged, so a resumed download gets a second try from the start.
  for (int tries = done > 0 ? 2 : 1; tries > 0; --tries) {
    with_retries([&] { receive_rest(file, partial, done, progress); }, done);
    if (has_checksum(partial_path, file.checksum)) return partial.publish(blob);
    partial.clear();
    done = 0;
  }
  std::filesystem::remove(partial_path);
  fail(Status::Unknown, "{}: {} does not match its checksum, and was discarded", repo_, file.name);
}

void RemoteRepo::receive_rest(const File& file, OpenedFile& partial, std::uint64_t& done,
                              const DownloadProgress& progress) {
  if (done == file.size) return;
  if (progress) progress(file.name, done, file.size);
  bool first_piece = true;
  http_.get(file.url, done, [&](std::string_view bytes) {
    if (std::exchange(first_piece, false) && http_.status() != 206) {
      partial.clear();
      done = 0;
    }
    if (bytes.size() > file.size - done) refuse("{}: {} is longer than the hub said", repo_, file.name);
    partial.append(bytes);
    done += bytes.size();
    if (progress) progress(file.name, done, file.size);
  });
  check_status(file.name);
  if (done < file.size) fail(Status::Unavailable, "{}: the download of {} ended early", repo_, file.name);
}

void RemoteRepo::check_status(const std::string& file) const {
  const long status = http_.status();
  if (status < 400) return;
  const Settings& settings = http_.settings();
  const std::string origin = origin_of(settings.endpoint);
  if (status >= 500 || status == 408 || status == 429) {
    fail(Status::Unavailable, "{}: {} answered with status {}", repo_, origin, status);
  }
  const char* advice = settings.token.empty() ? "set HF_TOKEN" : "check that your token is valid and has access";
  if (http_.header("X-Error-Code") == "GatedRepo") {
    refuse("{0} is gated: accept its terms at https://huggingface.co/{0}, and {1}", repo_, advice);
  }
  // To a caller without access, the hub does not tell a private repository from one that does not exist.
  if (file.empty() && (status == 401 || status == 403 || status == 404)) {
    refuse("{}: no such file, folder or repository (status {} from {}); check the spelling, and if it is private, {}",
           repo_, status, origin, advice);
  }
  refuse("{}: {} answered with status {}{}", repo_, origin, status, file.empty() ? "" : " for " + file);
}

void RemoteRepo::with_retries(const std::function<void()>& action, const std::uint64_t& done) {
  constexpr int kTries = 5;
  constexpr std::uint64_t kMaxWaitSeconds = 30;
  std::uint64_t furthest = done;
  for (int failures = 0;;) {
    try {
      return action();
    } catch (const Error& error) {
      failures = done > furthest ? 0 : failures + 1;
      furthest = std::max(furthest, done);
      if (error.status() != Status::Unavailable || failures == kTries) throw;
    }
    const std::chrono::seconds asked(std::min(parse_count(http_.header("Retry-After")).value_or(0), kMaxWaitSeconds));
    std::this_thread::sleep_for(std::max<std::chrono::milliseconds>(asked, 100ms * (1 << failures)));
  }
}

}  // namespace tickwise::hub
