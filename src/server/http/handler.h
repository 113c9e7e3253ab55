#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <variant>

#include "server/http/message.h"

// What the HTTP layer needs from the application. It calls all of this on the I/O thread, so none of it may block.
namespace tickwise::http {

// A response in the making. It is destroyed as soon as the client leaves.
class Answer {
 public:
  virtual ~Answer() = default;

  // The next piece, if there is one now. Called after a Wake, and never while an earlier piece is still being written.
  virtual std::optional<Response> poll() = 0;

  // A piece that only shows life, or nothing if the response's format has no such thing.
  virtual std::optional<Response> heartbeat() = 0;
};

// Asks for a poll(). Cheap, and safe from any thread, also after the connection has closed.
using Wake = std::function<void()>;

// Stands for a request from its admission to its end. At most one of the two functions is called.
struct Responder {
  std::function<std::unique_ptr<Answer>(std::shared_ptr<const Body>, Wake)> answer;
  std::function<Response(const Refusal&)> explain;  // The HTTP layer has refused the body.
  bool delays_drain = true;
};

class Handler {
 public:
  virtual ~Handler() = default;

  // Responds from the headers alone, or returns what to call once the body has been read.
  virtual std::variant<Response, Responder> admit(const RequestHead& head) = 0;

  // Puts a refusal that comes before admit() into the application's error format. The head may be incomplete.
  virtual Response explain(const RequestHead& head, const Refusal& refusal) = 0;

  // Added to whichever response this request gets.
  virtual Headers common_headers(const RequestHead& head) = 0;
};

}  // namespace tickwise::http
