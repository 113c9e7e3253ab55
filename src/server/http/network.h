#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/clock.h"

// Sockets, TLS and timers. Asio compiles slowly, so only network.cpp includes it.
namespace tickwise::http {

// One accepted connection, plain or TLS, used on the I/O thread only. One read and one write may be pending together.
// A callback never runs inside the call that takes it, and must keep the socket and its buffer alive.
class Socket {
 public:
  // Gets the number of bytes moved, or 0 when the connection has ended.
  using Moved = std::function<void(std::size_t)>;

  virtual ~Socket() = default;

  virtual void handshake(std::function<void(bool succeeded)> done) = 0;
  virtual void read_some(std::span<char> buffer, Moved done) = 0;
  virtual void write_some(std::string_view bytes, Moved done) = 0;

  // Tells the peer that nothing more will come. What is read afterwards is only fit to be thrown away.
  virtual void end_output(std::function<void()> done) = 0;

  // Replaces the previous alarm, which may still ring if it was due.
  virtual void set_alarm(Clock::time_point time, std::function<void()> ring) = 0;

  virtual void close() = 0;
};

struct Endpoint {
  std::string host;
  int port = 0;
  std::filesystem::path tls_cert;  // Empty serves plain HTTP.
  std::filesystem::path tls_key;
};

// A listening socket and the I/O thread.
class Network {
 public:
  // Binds and listens. Throws Error.
  explicit Network(const Endpoint& endpoint);
  ~Network();  // NOLINT(bugprone-exception-escape): a thread that cannot be stopped has to end the process.

  void start(std::function<void(std::unique_ptr<Socket>)> accepted);

  // Runs the task on the I/O thread. From any thread; after stop() the task is dropped.
  void post(std::function<void()> task);

  // Runs one last task on the I/O thread, and waits for the thread to end.
  void stop(std::function<void()> last_task);

  std::string url() const;
  bool is_loopback() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tickwise::http
