#pragma once

#include <functional>
#include <memory>
#include <unordered_set>

#include "server/http/connection.h"

namespace tickwise::http {

// An HTTP/1.1 server on one I/O thread. It knows nothing of models or JSON.
class Listener {
 public:
  // Starts to accept. The network and the handler must outlive it. A heartbeat of 0 seconds sends none.
  Listener(Network& network, Handler& handler, const Limits& limits, double heartbeat_seconds);
  // Closes every connection and stops the network's thread.
  ~Listener();  // NOLINT(bugprone-exception-escape)
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  // Returns when no request is between its admission and its last byte.
  void wait_until_idle();

 private:
  void accept(std::unique_ptr<Socket> socket);
  void count_requests(int change);

  ConnectionContext context_;
  std::unordered_set<std::shared_ptr<Connection>> served_;
  std::unordered_set<std::shared_ptr<Connection>> refused_;  // Over the limit, and kept only to be told so.
  int requests_ = 0;
  std::vector<std::function<void()>> when_idle_;
};

}  // namespace tickwise::http
