#include "server/http/listener.h"

#include <sys/resource.h>

#include <algorithm>
#include <future>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace tickwise::http {
namespace {

// Beyond these, a connection over the limit is closed without a word.
constexpr std::size_t kMaxRefusedConnections = 128;

// For model files, snapshots and downloads.
constexpr rlim_t kOtherDescriptors = 256;

void check(const Limits& limits, double heartbeat_seconds) {
  const auto require_positive = [](double value, std::string_view flag) {
    if (!(value > 0)) refuse("{} must be more than 0", flag);
  };
  require_positive(limits.body_bytes, "--max-body");
  require_positive(limits.header_bytes, "--max-header");
  require_positive(limits.connections, "--max-connections");
  require_positive(limits.header_seconds, "--header-timeout");
  require_positive(limits.body_seconds, "--body-timeout");
  require_positive(limits.idle_seconds, "--idle-timeout");
  require_positive(limits.write_seconds, "--write-timeout");
  if (limits.total_body_bytes < limits.body_bytes) refuse("--max-total-body must be at least --max-body");
  if (!(heartbeat_seconds >= 0)) refuse("--heartbeat-seconds must be 0 or more");
}

void raise_descriptor_limit(int connections) {
  const rlim_t wanted = connections + kMaxRefusedConnections + kOtherDescriptors;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted) return;
  limit.rlim_cur = std::min(wanted, limit.rlim_max);
  if (setrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur < wanted) {
    write_log(LogLevel::Warning, "{} connections need {} file descriptors, but the system allows {} (ulimit -n)",
              connections, wanted, limit.rlim_max);
  }
}

}  // namespace

Listener::Listener(Network& network, Handler& handler, const Limits& limits, double heartbeat_seconds)
    : context_{network, handler, limits, heartbeat_seconds} {
  check(limits, heartbeat_seconds);
  raise_descriptor_limit(limits.connections);
  context_.count_requests = [this](int change) { count_requests(change); };
  context_.closed = [this](const std::shared_ptr<Connection>& connection) {
    served_.erase(connection);
    refused_.erase(connection);
  };
  network.start([this](std::unique_ptr<Socket> socket) { accept(std::move(socket)); });
}

// Asio may throw here, and then ending the program is right: the network thread would go on to use this object.
Listener::~Listener() {  // NOLINT(bugprone-exception-escape)
  context_.network.stop([this] {
    for (const auto& connection : std::exchange(served_, {})) connection->close();
    for (const auto& connection : std::exchange(refused_, {})) connection->close();
  });
}

void Listener::wait_until_idle() {
  const auto idle = std::make_shared<std::promise<void>>();
  const std::future<void> reached = idle->get_future();
  context_.network.post([this, idle] {
    when_idle_.emplace_back([idle] { idle->set_value(); });
    count_requests(0);
  });
  reached.wait();
}

void Listener::accept(std::unique_ptr<Socket> socket) {
  const int limit = context_.limits.connections;
  std::optional<Refusal> refusal;
  if (std::cmp_greater_equal(served_.size(), limit)) {
    if (refused_.size() >= kMaxRefusedConnections) return;
    refusal = Refusal{429, "too_many_connections",
                      fmt::format("the server is at its limit of {} connections (--max-connections)", limit)};
  }
  const auto connection = std::make_shared<Connection>(context_, std::move(socket), refusal);
  (refusal ? refused_ : served_).insert(connection);
  connection->start();
}

void Listener::count_requests(int change) {
  requests_ += change;
  if (requests_ > 0) return;
  for (const auto& notify : std::exchange(when_idle_, {})) notify();
}

}  // namespace tickwise::http
