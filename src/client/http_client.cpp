#include "client/http_client.h"

#include <curl/curl.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <exception>
#include <memory>
#include <utility>

#include "base/curl_authorities.h"
#include "base/error.h"
#include "base/json.h"
#include "base/units.h"
#include "client/event_parser.h"

namespace tickwise::client {
namespace {

struct Transfer {
  CURL* curl;
  const std::function<bool(std::string_view)>& sink;
  std::string error_body;
  bool hung_up = false;
  std::exception_ptr thrown;

  long status() const {
    long code = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
  }
};

// Exceptions must not pass through libcurl, which is C.
std::size_t deliver(char* data, std::size_t /*one*/, std::size_t size, void* context) {
  constexpr std::size_t kMaxErrorBytes = std::size_t{64} << 10;
  auto& transfer = *static_cast<Transfer*>(context);
  try {
    transfer.hung_up = transfer.status() / 100 == 2 ? !transfer.sink({data, size})
                                                    : transfer.error_body.append(data, size).size() > kMaxErrorBytes;
  } catch (...) {
    transfer.thrown = std::current_exception();
  }
  return transfer.hung_up || transfer.thrown ? 0 : size;
}

// The message of an error in OpenAI's form, or else the whole body.
std::string explanation(const std::string& body) {
  try {
    return quote(parse_json(body).at("error").at("message").as_string());
  } catch (const std::exception&) {
    return quote(body);
  }
}

Status status_of(long http_status) {
  if (http_status == 401 || http_status == 403) return Status::Unauthenticated;
  if (http_status == 429) return Status::ResourceExhausted;
  return http_status >= 500 ? Status::Unavailable : Status::InvalidArgument;
}

Endpoint checked(Endpoint endpoint) {
  std::string& url = endpoint.url;
  if (!url.starts_with("http://") && !url.starts_with("https://")) {
    refuse("{} does not start with http:// or https://", quote(url));
  }
  if (endpoint.api_key.find_first_of("\r\n") != std::string::npos) refuse("the API key has a line break in it");
  if (url.ends_with('/')) url.pop_back();
  if (url.ends_with("/v1")) url.resize(url.size() - 3);
  return endpoint;
}

std::function<bool(std::string_view)> splitting_events(const HttpClient::EventSink& sink) {
  return [&sink, parser = EventParser()](std::string_view bytes) mutable {
    for (const std::string& data : parser.feed(bytes)) {
      if (!sink(data)) return false;
    }
    return true;
  };
}

}  // namespace

HttpClient::HttpClient(Endpoint endpoint) : endpoint_(checked(std::move(endpoint))), curl_(curl_easy_init()) {
  if (curl_ == nullptr) fail(Status::Unknown, "libcurl did not start");
  curl_easy_setopt(curl_, CURLOPT_WRITEFUNCTION, deliver);
  curl_easy_setopt(curl_, CURLOPT_TIMEOUT_MS, static_cast<long>(std::ceil(endpoint_.timeout_seconds * 1000)));
  curl_easy_setopt(curl_, CURLOPT_CONNECTTIMEOUT, 10L);
  curl_easy_setopt(curl_, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl_, CURLOPT_NOPROXY, "localhost,127.0.0.0/8,::1");
  curl_easy_setopt(curl_, CURLOPT_USERAGENT, "tickwise");
  trust_system_authorities(curl_);
}

HttpClient::~HttpClient() {
  curl_easy_cleanup(curl_);
}

std::string HttpClient::get(std::string_view path) {
  constexpr std::size_t kMaxBodyBytes = std::size_t{256} << 20;
  std::string body;
  exchange(path, nullptr, [&](std::string_view bytes) {
    if (body.append(bytes).size() > kMaxBodyBytes) refuse("{}: more than {} came", path, format_size(kMaxBodyBytes));
    return true;
  });
  return body;
}

void HttpClient::get_events(std::string_view path, const EventSink& sink) {
  exchange(path, nullptr, splitting_events(sink));
}

void HttpClient::post_events(std::string_view path, const std::string& json_body, const EventSink& sink) {
  exchange(path, &json_body, splitting_events(sink));
}

void HttpClient::exchange(std::string_view path, const std::string* body, const ByteSink& sink) {
  // Without the empty Expect, libcurl would wait for leave to send a large body.
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(curl_slist_append(nullptr, "Expect:"),
                                                                   curl_slist_free_all);
  if (!endpoint_.api_key.empty()) {
    curl_slist_append(headers.get(), ("Authorization: Bearer " + endpoint_.api_key).c_str());
  }
  if (body == nullptr) {
    curl_easy_setopt(curl_, CURLOPT_HTTPGET, 1L);
  } else {
    curl_slist_append(headers.get(), "Content-Type: application/json");
    curl_easy_setopt(curl_, CURLOPT_POSTFIELDS, body->c_str());
  }
  Transfer transfer{curl_, sink};
  curl_easy_setopt(curl_, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl_, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl_, CURLOPT_URL, (endpoint_.url + std::string(path)).c_str());
  const CURLcode code = curl_easy_perform(curl_);

  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  if (code == CURLE_OPERATION_TIMEDOUT) fail(Status::DeadlineExceeded, "{}: the server did not answer in time", path);
  if (code != CURLE_OK && !transfer.hung_up) fail(Status::Unavailable, "{}: {}", path, curl_easy_strerror(code));
  if (const long status = transfer.status(); status / 100 != 2) {
    fail(status_of(status), "{}: the server answered {}: {}", path, status, explanation(transfer.error_body));
  }
}

int make_room_for_requests() {
  // A socket and two that wake libcurl. A server in this process has another, and may not have closed the one before.
  constexpr rlim_t kDescriptorsEach = 5;
  constexpr rlim_t kForAllElse = 96;
  constexpr rlim_t kEnough = 1 << 16;
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, kEnough)),
                      .rlim_max = limit.rlim_max};
  if (::setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  const rlim_t spare = std::clamp(limit.rlim_cur, kForAllElse + kDescriptorsEach, kEnough) - kForAllElse;
  return static_cast<int>(spare / kDescriptorsEach);
}

}  // namespace tickwise::client
