#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"

namespace tickwise::http {

struct Header {
  std::string name;
  std::string value;
};

using Headers = std::vector<Header>;

// A request up to its body.
struct RequestHead {
  std::string method;
  std::string path;                             // Percent-decoded, so it may hold any byte.
  std::string query;                            // As sent, without the "?".
  Headers headers;                              // Names are in lower case.
  Clock::time_point first_byte = Clock::now();  // A head is made when its first byte is there to parse.

  std::optional<std::string_view> header(std::string_view name) const;
  // The first of this name in the query, percent-decoded.
  std::optional<std::string> parameter(std::string_view name) const;
};

// A request's body. While it lives, its bytes count towards a total that all bodies share.
class Body {
 public:
  using Total = std::atomic<std::uint64_t>;

  explicit Body(std::shared_ptr<Total> total) : total_(std::move(total)) {}
  ~Body() { *total_ -= bytes_.size(); }
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;

  std::string_view bytes() const { return bytes_; }
  void append(std::string_view bytes);

 private:
  std::shared_ptr<Total> total_;
  std::string bytes_;
};

// A whole response, or one piece of a streamed one. The status and the headers of later pieces are ignored.
struct Response {
  int status = 200;
  Headers headers;
  std::string body;
  bool more = false;  // Another piece follows.
};

// Why a request was turned down before any route saw it.
struct Refusal {
  int status = 400;
  std::string code;
  std::string message;
  int retry_seconds = 1;  // For the statuses that invite another try.
};

// The status line and the headers, with the empty line that ends them.
std::string format_head(int status, const Headers& headers);

// A "%" that two hexadecimal digits do not follow stays as it is.
std::string percent_decode(std::string_view text);

// Of ASCII letters only.
std::string lower_case(std::string_view text);

}  // namespace tickwise::http
