#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "server/http/handler.h"
#include "server/http/network.h"
#include "server/http/request_parser.h"

namespace tickwise::http {

class Connection;

// What the connections of one listener share. It belongs to the I/O thread.
struct ConnectionContext {
  Network& network;
  Handler& handler;
  Limits limits;
  double heartbeat_seconds = 0;
  std::shared_ptr<Body::Total> total_body_bytes = std::make_shared<Body::Total>(0);
  std::function<void(int change)> count_requests;  // Those admitted and not yet answered in full.
  std::function<void(const std::shared_ptr<Connection>&)> closed;
};

// Serves one client's requests in turn. A read is always pending, so a client that leaves is noticed at once.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  // With a `refusal`, that is the answer to the first request, and the connection ends.
  Connection(ConnectionContext& context, std::unique_ptr<Socket> socket, std::optional<Refusal> refusal);

  void start();
  void close();

 private:
  enum class Phase { Idle, Head, Body, Answering, Lingering, Closed };

  // A callback that keeps the connection alive, does nothing once it has closed, and closes it on an exception.
  template <class... Args>
  std::function<void(Args...)> callback(void (Connection::*method)(Args...));

  void on_handshake(bool succeeded);
  void read();
  void on_read(std::size_t count);
  void parse();
  void admit();
  void start_answer();
  void await_answer();
  void on_wake();
  void poll_answer();
  void reject(const Refusal& refusal);
  void respond(Response piece);
  std::string response_head(Response& first_piece);
  void send(std::string bytes);
  void write();
  void on_written(std::size_t count);
  void end_request();
  void linger();
  void release_request();
  void expire_at(Clock::time_point deadline);
  void on_alarm();

  ConnectionContext& context_;
  std::unique_ptr<Socket> socket_;
  std::optional<Refusal> refusal_;
  Phase phase_ = Phase::Idle;

  std::array<char, 16 << 10> read_buffer_;  // One TLS record.
  std::string input_;                       // Read and not yet parsed.
  std::string output_;                      // Being written. Empty when no write is pending.
  std::size_t written_ = 0;
  std::string next_output_;  // Only a response that overtakes "100 Continue" waits here.

  // The request in progress.
  std::optional<RequestParser> parser_;
  std::optional<Responder> responder_;
  std::unique_ptr<Answer> answer_;
  bool keep_alive_ = true;
  bool head_sent_ = false;
  bool chunked_ = false;
  bool answered_ = false;

  std::shared_ptr<std::atomic<bool>> wake_pending_ = std::make_shared<std::atomic<bool>>(false);
  Clock::time_point deadline_;
  Clock::time_point alarm_ = Clock::time_point::max();
  Clock::time_point linger_limit_;
};

}  // namespace tickwise::http
