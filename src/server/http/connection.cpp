#include "server/http/connection.h"

#include <algorithm>
#include <utility>

#include "base/log.h"

namespace tickwise::http {
namespace {

// Past this much of the requests that follow the current one, they are dropped and the connection ends after it.
constexpr std::size_t kMaxPipelinedBytes = 64 << 10;

// A closing connection waits this long for more input.
constexpr double kLingerSeconds = 2;

Clock::time_point after(double seconds) {
  constexpr double kYear = 365.0 * 24 * 3600;  // Keeps the sum within the clock's range.
  return Clock::now() +
         std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(std::min(seconds, kYear)));
}

}  // namespace

Connection::Connection(ConnectionContext& context, std::unique_ptr<Socket> socket, std::optional<Refusal> refusal)
    : context_(context), socket_(std::move(socket)), refusal_(std::move(refusal)) {}

template <class... Args>
std::function<void(Args...)> Connection::callback(void (Connection::*method)(Args...)) {
  return [self = shared_from_this(), method](Args... args) {
    try {
      if (self->phase_ != Phase::Closed) (*self.*method)(args...);
    } catch (const std::exception& error) {
      write_log(LogLevel::Error, "closed a connection after a fault: {}", error.what());
      self->close();
    }
  };
}

void Connection::start() {
  expire_at(after(context_.limits.header_seconds));
  socket_->handshake(callback(&Connection::on_handshake));
}

void Connection::close() {
  if (std::exchange(phase_, Phase::Closed) == Phase::Closed) return;
  socket_->close();
  release_request();
  context_.closed(shared_from_this());
}

void Connection::on_handshake(bool succeeded) {
  if (!succeeded) return close();
  read();
}

void Connection::read() {
  socket_->read_some(read_buffer_, callback(&Connection::on_read));
}

void Connection::on_read(std::size_t count) {
  if (count == 0) return close();
  if (phase_ == Phase::Lingering) {
    linger();
  } else if (phase_ == Phase::Answering) {
    if (input_.size() + count > kMaxPipelinedBytes) keep_alive_ = false;
    if (keep_alive_) input_.append(read_buffer_.data(), count);
  } else {
    input_.append(read_buffer_.data(), count);
    parse();
  }
  read();
}

void Connection::parse() {
  if (phase_ == Phase::Idle) {
    input_.erase(0, input_.find_first_not_of("\r\n"));  // Some clients end a body with a line break.
    if (input_.empty()) return;
    phase_ = Phase::Head;
    parser_.emplace(context_.limits, context_.total_body_bytes);
    expire_at(after(context_.limits.header_seconds));
  }
  while (phase_ == Phase::Head || phase_ == Phase::Body) {
    switch (parser_->parse(input_)) {
      case RequestParser::Progress::NeedMore:
        return;
      case RequestParser::Progress::Refused:
        return reject(parser_->refusal());
      case RequestParser::Progress::Done:
        return start_answer();
      case RequestParser::Progress::HeadDone:
        admit();
    }
  }
}

void Connection::admit() {
  if (refusal_) return reject(*refusal_);
  auto admission = context_.handler.admit(parser_->head());
  if (auto* response = std::get_if<Response>(&admission)) return respond(std::move(*response));
  responder_ = std::get<Responder>(std::move(admission));
  if (responder_->delays_drain) context_.count_requests(+1);
  phase_ = Phase::Body;
  expire_at(after(context_.limits.body_seconds));
  if (parser_->expects_continue() && !parser_->body_is_complete()) send("HTTP/1.1 100 Continue\r\n\r\n");
}

void Connection::start_answer() {
  phase_ = Phase::Answering;
  // Only the I/O thread may hold a connection, and any number of wakes before the next poll count as one.
  Wake wake = [&network = context_.network, weak = weak_from_this(), pending = wake_pending_] {
    if (pending->exchange(true)) return;
    network.post([weak] {
      if (const auto self = weak.lock()) self->callback (&Connection::on_wake)();
    });
  };
  answer_ = responder_->answer(parser_->take_body(), std::move(wake));
  await_answer();
  poll_answer();
}

void Connection::await_answer() {
  expire_at(context_.heartbeat_seconds > 0 ? after(context_.heartbeat_seconds) : Clock::time_point::max());
}

void Connection::on_wake() {
  *wake_pending_ = false;
  poll_answer();
}

void Connection::poll_answer() {
  if (!answer_ || !output_.empty()) return;
  if (auto piece = answer_->poll()) respond(std::move(*piece));
}

void Connection::reject(const Refusal& refusal) {
  keep_alive_ = false;
  parser_->take_body();  // Frees it now: the client may be slow to take the response.
  respond(responder_ ? responder_->explain(refusal) : context_.handler.explain(parser_->head(), refusal));
}

void Connection::respond(Response piece) {
  phase_ = Phase::Answering;
  std::string bytes = std::exchange(head_sent_, true) ? "" : response_head(piece);
  if (chunked_) {
    if (!piece.body.empty()) bytes += fmt::format("{:x}\r\n{}\r\n", piece.body.size(), piece.body);
    if (!piece.more) bytes += "0\r\n\r\n";
  } else if (parser_->head().method != "HEAD") {
    bytes += piece.body;
  }
  if (!piece.more) {
    answered_ = true;
    answer_.reset();
  }
  if (!bytes.empty()) return send(std::move(bytes));
  if (answered_) end_request();
}

std::string Connection::response_head(Response& first_piece) {
  // An HTTP/1.0 client knows no chunks: its stream ends with the connection.
  chunked_ = first_piece.more && !parser_->is_http_1_0() && parser_->head().method != "HEAD";
  keep_alive_ = keep_alive_ && parser_->keep_alive() && parser_->body_is_complete() && (chunked_ || !first_piece.more);
  Headers headers = std::move(first_piece.headers);
  for (Header& header : context_.handler.common_headers(parser_->head())) headers.push_back(std::move(header));
  if (chunked_) headers.push_back({"Transfer-Encoding", "chunked"});
  if (!first_piece.more && first_piece.status != 204) {
    headers.push_back({"Content-Length", std::to_string(first_piece.body.size())});
  }
  if (!keep_alive_ || parser_->is_http_1_0()) headers.push_back({"Connection", keep_alive_ ? "keep-alive" : "close"});
  return format_head(first_piece.status, headers);
}

void Connection::send(std::string bytes) {
  if (!output_.empty()) {
    next_output_ += bytes;
    return;
  }
  output_ = std::move(bytes);
  write();
}

void Connection::write() {
  if (phase_ == Phase::Answering) expire_at(after(context_.limits.write_seconds));
  socket_->write_some(std::string_view(output_).substr(written_), callback(&Connection::on_written));
}

void Connection::on_written(std::size_t count) {
  if (count == 0) return close();
  written_ += count;
  if (written_ == output_.size()) {
    std::exchange(next_output_, {}).swap(output_);  // Unlike an assignment, this frees a large buffer.
    written_ = 0;
  }
  if (!output_.empty()) return write();
  if (phase_ != Phase::Answering) return;
  if (answered_) return end_request();
  await_answer();
  poll_answer();
}

void Connection::end_request() {
  release_request();
  if (keep_alive_) {
    phase_ = Phase::Idle;
    expire_at(after(context_.limits.idle_seconds));
    return parse();
  }
  // Closing with input unread sends a reset, which can destroy the response before the client has read it.
  phase_ = Phase::Lingering;
  linger_limit_ = after(context_.limits.body_seconds);
  linger();
  socket_->end_output(callback(&Connection::linger));
}

void Connection::linger() {
  expire_at(std::min(after(kLingerSeconds), linger_limit_));
}

void Connection::release_request() {
  answer_.reset();
  const bool counted = responder_ && responder_->delays_drain;
  responder_.reset();
  parser_.reset();
  head_sent_ = chunked_ = answered_ = false;
  if (counted) context_.count_requests(-1);
}

// A deadline that moves later, as it does with every token, leaves the timer alone.
void Connection::expire_at(Clock::time_point deadline) {
  deadline_ = deadline;
  if (deadline >= alarm_) return;
  alarm_ = deadline;
  socket_->set_alarm(deadline, callback(&Connection::on_alarm));
}

void Connection::on_alarm() {
  alarm_ = Clock::time_point::max();
  if (Clock::now() < deadline_) return expire_at(deadline_);
  const Limits& limits = context_.limits;
  if (!output_.empty()) return close();
  if (phase_ == Phase::Head) {
    return reject({408, "header_timeout",
                   fmt::format("the headers took over the limit of {} s (--header-timeout)", limits.header_seconds)});
  }
  if (phase_ == Phase::Body) {
    return reject({408, "body_timeout",
                   fmt::format("the body took over the limit of {} s (--body-timeout)", limits.body_seconds)});
  }
  if (phase_ != Phase::Answering) return close();
  await_answer();
  if (auto piece = answer_->heartbeat()) respond(std::move(*piece));
}

}  // namespace tickwise::http
