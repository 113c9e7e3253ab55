#include "server/origin_policy.h"

#include <arpa/inet.h>

#include <algorithm>

#include "base/error.h"

namespace tickwise::server {
namespace {

bool contains(const std::vector<std::string>& list, std::string_view item) {
  return std::ranges::find(list, item) != list.end();
}

// "example.com:8000" of "https://example.com:8000". Empty if the origin has no such form.
std::string_view authority_of(std::string_view origin) {
  const std::size_t separator = origin.find("://");
  return separator == std::string_view::npos ? "" : origin.substr(separator + 3);
}

std::string_view without_port(std::string_view authority) {
  const std::size_t colon = authority.rfind(':');
  const bool has_port =
      colon != std::string_view::npos && authority.find_first_not_of("0123456789", colon + 1) == std::string_view::npos;
  return has_port ? authority.substr(0, colon) : authority;
}

bool is_loopback_name(std::string_view host) {
  in_addr address{};
  if (inet_pton(AF_INET, std::string(host).c_str(), &address) == 1) return ntohl(address.s_addr) >> 24 == 127;
  return host == "localhost" || host == "[::1]";
}

bool is_preflight(const http::RequestHead& head) {
  return head.method == "OPTIONS" && head.header("access-control-request-method");
}

}  // namespace

OriginPolicy::OriginPolicy(Options options) : options_(std::move(options)) {
  for (std::string& origin : options_.cors_origins) {
    origin = http::lower_case(origin);
    const std::string_view authority = authority_of(origin);
    if (origin != "*" && (authority.empty() || authority.find_first_of("/* ") != std::string_view::npos)) {
      refuse("--cors-origins: {} is neither * nor an origin such as https://example.com, without a path",
             quote(origin));
    }
  }
  for (std::string& host : options_.allowed_hosts) {
    host = http::lower_case(host);
    if (host.empty() || host != without_port(host) || host.find_first_of("/* ") != std::string::npos) {
      refuse("--allowed-hosts: {} is not a host name such as llm.example.com, without a port", quote(host));
    }
  }
}

bool OriginPolicy::allows_cors(const http::RequestHead& head) const {
  const auto origin = head.header("origin");
  return origin && (contains(options_.cors_origins, "*") || contains(options_.cors_origins, http::lower_case(*origin)));
}

std::optional<http::Refusal> OriginPolicy::check(const http::RequestHead& head) const {
  // A page whose own name has been pointed at 127.0.0.1 is same-origin to its browser. Only the Host gives it away.
  const std::string authority = http::lower_case(head.header("host").value_or("localhost"));
  const std::string_view host = without_port(authority);
  if (options_.on_loopback && !options_.needs_key && !is_loopback_name(host) &&
      !contains(options_.allowed_hosts, host)) {
    return http::Refusal{403, "host_not_allowed",
                         fmt::format("the Host {} is not allowed (--allowed-hosts)", quote(authority))};
  }

  if (!head.header("origin") || allows_cors(head)) return std::nullopt;
  const std::string origin = http::lower_case(*head.header("origin"));
  const bool is_ours = !authority.empty() &&
                       (authority_of(origin) == authority || contains(options_.allowed_hosts, authority_of(origin)));
  if ((is_ours || options_.needs_key) && !is_preflight(head)) return std::nullopt;
  return http::Refusal{403, "origin_not_allowed",
                       fmt::format("the Origin {} is not allowed (--cors-origins)", quote(origin))};
}

std::optional<http::Response> OriginPolicy::preflight(const http::RequestHead& head) const {
  if (!is_preflight(head) || !allows_cors(head)) return std::nullopt;
  http::Response response{204,
                          {{"Access-Control-Allow-Methods", "GET, HEAD, POST"}, {"Access-Control-Max-Age", "600"}}};
  // SDKs send headers of their own, and a "*" would not cover Authorization.
  if (const auto wanted = head.header("access-control-request-headers")) {
    response.headers.push_back({"Access-Control-Allow-Headers", std::string(*wanted)});
  }
  return response;
}

http::Headers OriginPolicy::cors_headers(const http::RequestHead& head) const {
  if (options_.cors_origins.empty()) return {};
  http::Headers headers{{"Vary", "Origin"}};
  if (allows_cors(head)) {
    const std::string_view origin = contains(options_.cors_origins, "*") ? "*" : *head.header("origin");
    headers.push_back({"Access-Control-Allow-Origin", std::string(origin)});
    headers.push_back({"Access-Control-Expose-Headers", "Request-Id, Retry-After, Server-Timing, X-Request-Id"});
  }
  return headers;
}

}  // namespace tickwise::server
