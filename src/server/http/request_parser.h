#pragma once

#include <memory>
#include <string>

#include "server/http/limits.h"
#include "server/http/message.h"

namespace tickwise::http {

// Reads one HTTP/1.x request from bytes that arrive in pieces, within the size limits. It does no I/O.
class RequestParser {
 public:
  enum class Progress { NeedMore, HeadDone, Done, Refused };

  RequestParser(const Limits& limits, std::shared_ptr<Body::Total> total_body_bytes);
  ~RequestParser();

  // Removes what it has used from `input`. It stops at HeadDone once, whether or not a body follows.
  Progress parse(std::string& input);

  const RequestHead& head() const;
  bool body_is_complete() const;
  bool is_http_1_0() const;
  bool keep_alive() const;
  bool expects_continue() const;

  std::shared_ptr<const Body> take_body();
  const Refusal& refusal() const;

 private:
  class Beast;
  std::unique_ptr<Beast> beast_;
};

}  // namespace tickwise::http
