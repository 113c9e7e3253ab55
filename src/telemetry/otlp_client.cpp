#include "telemetry/otlp_client.h"

#include <curl/curl.h>

#include "base/curl_authorities.h"
#include "base/error.h"

namespace tickwise::telemetry {
namespace {

std::size_t discard(char* /*bytes*/, std::size_t size, std::size_t count, void* /*user*/) {
  return size * count;
}

void configure(CURL* transfer, const OtlpTarget& target, const std::string& body) {
  curl_easy_setopt(transfer, CURLOPT_URL, target.url.c_str());
  curl_easy_setopt(transfer, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(transfer, CURLOPT_USERAGENT, "tickwise/" TICKWISE_VERSION);
  curl_easy_setopt(transfer, CURLOPT_POSTFIELDS, body.data());
  curl_easy_setopt(transfer, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
  curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, discard);
  curl_easy_setopt(transfer, CURLOPT_TIMEOUT_MS, static_cast<long>(target.timeout.count()));
  curl_easy_setopt(transfer, CURLOPT_NOSIGNAL, 1L);
  // Otherwise giving up would wait for a name look-up that hangs.
  curl_easy_setopt(transfer, CURLOPT_QUICK_EXIT, 1L);
  trust_system_authorities(transfer);
  const auto set_file = [&](CURLoption option, const std::string& file) {
    if (!file.empty()) curl_easy_setopt(transfer, option, file.c_str());
  };
  set_file(CURLOPT_CAINFO, target.certificate);
  set_file(CURLOPT_SSLCERT, target.client_certificate);
  set_file(CURLOPT_SSLKEY, target.client_key);
}

OtlpClient::Result run(CURLM* transfers, CURL* transfer, const std::function<bool()>& give_up) {
  constexpr int kPollMs = 50;
  for (int running = 1;;) {
    if (const CURLMcode code = curl_multi_perform(transfers, &running)) return {curl_multi_strerror(code)};
    if (running == 0) break;
    if (give_up()) return {"no answer before the shutdown"};
    curl_multi_poll(transfers, nullptr, 0, kPollMs, nullptr);
  }
  int left = 0;
  const CURLMsg* done = curl_multi_info_read(transfers, &left);
  const CURLcode code = done != nullptr ? done->data.result : CURLE_FAILED_INIT;
  if (code != CURLE_OK) return {curl_easy_strerror(code), true};
  long status = 0;
  curl_easy_getinfo(transfer, CURLINFO_RESPONSE_CODE, &status);
  if (status / 100 == 2) return {};
  return {fmt::format("HTTP status {}", status), status == 429 || (status >= 502 && status <= 504)};
}

}  // namespace

OtlpClient::OtlpClient() {
  static const CURLcode initialised = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (initialised == CURLE_OK) transfers_.reset(curl_multi_init(), curl_multi_cleanup);
  if (!transfers_) fail(Status::Unknown, "cannot start libcurl for the OTLP export");
}

OtlpClient::Result OtlpClient::post(const OtlpTarget& target, const std::string& body,
                                    const std::function<bool()>& give_up) {
  // An empty Expect saves a round trip before a large body.
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(curl_slist_append(nullptr, "Expect:"),
                                                                            curl_slist_free_all);
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> transfer(curl_easy_init(), curl_easy_cleanup);
  if (!headers || !transfer) return {"out of memory"};
  curl_slist_append(headers.get(), "Content-Type: application/x-protobuf");
  for (const std::string& header : target.headers) curl_slist_append(headers.get(), header.c_str());
  configure(transfer.get(), target, body);
  curl_easy_setopt(transfer.get(), CURLOPT_HTTPHEADER, headers.get());
  curl_multi_add_handle(transfers_.get(), transfer.get());
  Result result = run(transfers_.get(), transfer.get(), give_up);
  curl_multi_remove_handle(transfers_.get(), transfer.get());
  return result;
}

}  // namespace tickwise::telemetry
