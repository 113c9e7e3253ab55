#include "hub/http.h"

#include <curl/curl.h>

#include <array>
#include <cctype>
#include <exception>
#include <memory>
#include <utility>

#include "base/curl_authorities.h"
#include "base/error.h"
#include "base/utf8.h"

namespace tickwise::hub {
namespace {

struct Transfer {
  const Http& http;
  const Http::Sink& sink;
  std::size_t ignored_bytes = 0;
  std::exception_ptr thrown;
};

// Exceptions must not pass through libcurl, which is C.
std::size_t receive(char* data, std::size_t /*one*/, std::size_t size, void* context) {
  constexpr std::size_t kMaxIgnoredBytes = std::size_t{1} << 20;
  auto& transfer = *static_cast<Transfer*>(context);
  if (transfer.http.status() / 100 != 2) return (transfer.ignored_bytes += size) > kMaxIgnoredBytes ? 0 : size;
  try {
    transfer.sink({data, size});
    return size;
  } catch (...) {
    transfer.thrown = std::current_exception();
    return 0;
  }
}

bool is_certificate_fault(CURLcode code) {
  return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
}

}  // namespace

Http::Http(Settings settings) : settings_(std::move(settings)), curl_(curl_easy_init()) {
  if (curl_ == nullptr) fail(Status::Unknown, "libcurl did not start");
  curl_easy_setopt(curl_, CURLOPT_USERAGENT, "tickwise");
  curl_easy_setopt(curl_, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl_, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl_, CURLOPT_CONNECTTIMEOUT, 10L);
  curl_easy_setopt(curl_, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl_, CURLOPT_LOW_SPEED_TIME, settings_.stall_seconds);
  curl_easy_setopt(curl_, CURLOPT_BUFFERSIZE, 256L * 1024);
  curl_easy_setopt(curl_, CURLOPT_WRITEFUNCTION, receive);
  trust_system_authorities(curl_);
  if (!settings_.ca_file.empty()) curl_easy_setopt(curl_, CURLOPT_CAINFO, settings_.ca_file.c_str());
  if (!settings_.ca_folder.empty()) curl_easy_setopt(curl_, CURLOPT_CAPATH, settings_.ca_folder.c_str());
}

Http::~Http() {
  curl_easy_cleanup(curl_);
}

void Http::get(const std::string& url, std::uint64_t offset, const Sink& sink) {
  curl_easy_setopt(curl_, CURLOPT_HTTPGET, 1L);
  curl_easy_setopt(curl_, CURLOPT_RANGE, offset == 0 ? nullptr : fmt::format("{}-", offset).c_str());
  follow(url, nullptr, sink);
}

void Http::head(const std::string& url, const char* until) {
  curl_easy_setopt(curl_, CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl_, CURLOPT_RANGE, nullptr);
  follow(url, until, [](std::string_view) {});
}

long Http::status() const {
  long status = 0;
  curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

std::string Http::header(const char* name) const {
  curl_header* found = nullptr;
  return curl_easy_header(curl_, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
}

void Http::follow(std::string url, const char* until, const Sink& sink) {
  constexpr int kMaxRedirects = 10;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    perform(url, sink);
    const char* next = nullptr;
    curl_easy_getinfo(curl_, CURLINFO_REDIRECT_URL, &next);
    if (next == nullptr || (until != nullptr && !header(until).empty())) return;
    if (origin_of(url).starts_with("https:") && !origin_of(next).starts_with("https:")) {
      refuse("{} redirects to {}, which is not encrypted", origin_of(url), origin_of(next));
    }
    url = next;
  }
  refuse("{} redirects more than {} times", origin_of(url), kMaxRedirects);
}

void Http::perform(const std::string& url, const Sink& sink) {
  const std::string origin = origin_of(url);
  // A compressed response would give neither the file's size nor its offsets.
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
  if (!settings_.token.empty() && origin == origin_of(settings_.endpoint)) {
    curl_slist_append(headers.get(), ("Authorization: Bearer " + settings_.token).c_str());
  }
  Transfer transfer{*this, sink};
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_setopt(curl_, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl_, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl_, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl_, CURLOPT_ERRORBUFFER, detail.data());
  const CURLcode code = curl_easy_perform(curl_);
  curl_easy_setopt(curl_, CURLOPT_ERRORBUFFER, nullptr);
  curl_easy_setopt(curl_, CURLOPT_HTTPHEADER, nullptr);
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  if (code == CURLE_OK) return;
  const std::string cause = printable(detail.front() != '\0' ? detail.data() : curl_easy_strerror(code));
  if (is_certificate_fault(code)) refuse("{}: {}; SSL_CERT_FILE names the authorities to trust", origin, cause);
  fail(Status::Unavailable, "{}: {}", origin, cause);
}

std::string escape_url_path(std::string_view path) {
  std::string escaped;
  for (const unsigned char letter : path) {
    const bool plain = std::isalnum(letter) != 0 || letter == '/' || letter == '-' || letter == '.' || letter == '_';
    escaped += plain ? std::string(1, static_cast<char>(letter)) : fmt::format("%{:02X}", letter);
  }
  return escaped;
}

std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  const bool valid = curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK;
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    if (!valid || curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT) != CURLUE_OK) {
      refuse("{} is not a web address", quote(url));
    }
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
    return printable(text);
  };
  return fmt::format("{}://{}:{}", part(CURLUPART_SCHEME), part(CURLUPART_HOST), part(CURLUPART_PORT));
}

}  // namespace tickwise::hub
