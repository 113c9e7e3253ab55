#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "hub/settings.h"

namespace tickwise::hub {

// A blocking HTTP client that keeps its connections. The token goes only to the endpoint's scheme, host and port.
// A failure that another try may mend is Status::Unavailable.
class Http {
 public:
  // Gets the pieces of a successful response's body. It may call status() and header(), and it may throw.
  using Sink = std::function<void(std::string_view bytes)>;

  explicit Http(Settings settings);
  ~Http();
  Http(const Http&) = delete;
  Http& operator=(const Http&) = delete;

  const Settings& settings() const { return settings_; }

  // Asks for the bytes from `offset` on; a server may send all the same, with status 200. Follows redirects.
  void get(const std::string& url, std::uint64_t offset, const Sink& sink);
  // Follows redirects until a response has the header `until`.
  void head(const std::string& url, const char* until);

  // Of the last response. A missing header is empty.
  long status() const;
  std::string header(const char* name) const;

 private:
  void follow(std::string url, const char* until, const Sink& sink);
  void perform(const std::string& url, const Sink& sink);

  Settings settings_;
  void* curl_;
};

// Percent-encodes all but the slashes.
std::string escape_url_path(std::string_view path);

// "https://host:443", without any user name or password.
std::string origin_of(const std::string& url);

}  // namespace tickwise::hub
