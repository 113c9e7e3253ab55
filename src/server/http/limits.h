#pragma once

#include <cstdint>

namespace tickwise::http {

// What one client, or all of them together, can make the server hold. Every value must be positive.
struct Limits {
  std::uint64_t body_bytes = 32U << 20;
  std::uint64_t total_body_bytes = 256U << 20;  // Of all the bodies being read or parsed. At least body_bytes.
  std::uint32_t header_bytes = 32U << 10;
  int connections = 1024;
  double header_seconds = 10;  // From a request's first byte to the end of its headers. Also bounds a TLS handshake.
  double body_seconds = 60;    // From the end of the headers to the end of the body.
  double idle_seconds = 120;   // Between requests on one connection.
  double write_seconds = 60;   // For which a client may accept none of the response.
};

}  // namespace tickwise::http
