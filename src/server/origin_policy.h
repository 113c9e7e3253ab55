#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/http/message.h"

namespace tickwise::server {

// Which web pages may use the server. Without a key, nothing else keeps a page that its user visits from doing so.
class OriginPolicy {
 public:
  struct Options {
    std::vector<std::string> cors_origins;
    std::vector<std::string> allowed_hosts;
    bool on_loopback = true;
    bool needs_key = false;
  };

  // Refuses an entry that could never match.
  explicit OriginPolicy(Options options);

  std::optional<http::Refusal> check(const http::RequestHead& head) const;

  // The response, if the request is a CORS preflight from an allowed origin.
  std::optional<http::Response> preflight(const http::RequestHead& head) const;

  // What lets an allowed origin read a response.
  http::Headers cors_headers(const http::RequestHead& head) const;

 private:
  bool allows_cors(const http::RequestHead& head) const;

  Options options_;
};

}  // namespace tickwise::server
