#include "server/http/network.h"

#include <netinet/tcp.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <optional>
#include <thread>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"

namespace tickwise::http {
namespace {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;

// Naming the executor avoids Asio's type-erased one, which is slower to compile and to run.
using Executor = asio::io_context::executor_type;
using TcpSocket = asio::basic_stream_socket<Tcp, Executor>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

// Without this bound the kernel takes megabytes for a client that does not read, and generation runs on for nobody.
constexpr int kMaxUnsentBytes = 64 << 10;
constexpr auto kAcceptRetryDelay = std::chrono::milliseconds(50);

class AsioSocket final : public Socket {
 public:
  AsioSocket(TcpSocket socket, asio::ssl::context* tls) : tcp_(std::move(socket)), alarm_(tcp_.get_executor()) {
    ErrorCode ignored;
    tcp_.set_option(Tcp::no_delay(true), ignored);
    setsockopt(tcp_.native_handle(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kMaxUnsentBytes, sizeof kMaxUnsentBytes);
    if (tls != nullptr) tls_.emplace(tcp_, *tls);
  }

  void handshake(std::function<void(bool)> done) override {
    if (!tls_) return later([done = std::move(done)] { done(true); });
    tls_->async_handshake(asio::ssl::stream_base::server,
                          [done = std::move(done)](const ErrorCode& error) { done(!error); });
  }

  void read_some(std::span<char> buffer, Moved done) override {
    const asio::mutable_buffer target(buffer.data(), buffer.size());
    if (!tls_ || output_ended_) return tcp_.async_read_some(target, Report{std::move(done)});
    tls_->async_read_some(target, [this, buffer, done = std::move(done)](const ErrorCode& error, std::size_t count) {
      // end_output() finishes the TLS session under a pending read. The connection itself may still be open.
      if (error && output_ended_) return read_some(buffer, done);
      done(error ? 0 : count);
    });
  }

  void write_some(std::string_view bytes, Moved done) override {
    const asio::const_buffer source(bytes.data(), bytes.size());
    if (tls_) return tls_->async_write_some(source, Report{std::move(done)});
    tcp_.async_write_some(source, Report{std::move(done)});
  }

  void end_output(std::function<void()> done) override {
    output_ended_ = true;
    auto send_fin = [this, done = std::move(done)](const ErrorCode&) {
      ErrorCode ignored;
      tcp_.shutdown(TcpSocket::shutdown_send, ignored);
      done();
    };
    if (!tls_) return later([send_fin = std::move(send_fin)] { send_fin({}); });
    // Sends close_notify without waiting for the peer's: it may still be uploading a body that we refused.
    SSL_set_shutdown(tls_->native_handle(), SSL_RECEIVED_SHUTDOWN);
    tls_->async_shutdown(std::move(send_fin));
  }

  void set_alarm(Clock::time_point time, std::function<void()> ring) override {
    alarm_.expires_at(time);
    alarm_.async_wait([ring = std::move(ring)](const ErrorCode& error) {
      if (!error) ring();
    });
  }

  void close() override {
    ErrorCode ignored;
    tcp_.close(ignored);
    alarm_.cancel();
  }

 private:
  struct Report {
    Moved done;
    void operator()(const ErrorCode& error, std::size_t count) const { done(error ? 0 : count); }
  };

  void later(std::function<void()> task) { asio::post(tcp_.get_executor(), std::move(task)); }

  TcpSocket tcp_;
  std::optional<asio::ssl::stream<TcpSocket&>> tls_;
  Timer alarm_;
  bool output_ended_ = false;
};

std::unique_ptr<asio::ssl::context> load_tls(const Endpoint& endpoint) {
  if (endpoint.tls_cert.empty() && endpoint.tls_key.empty()) return nullptr;
  if (endpoint.tls_cert.empty() || endpoint.tls_key.empty()) refuse("TLS needs both --tls-cert and --tls-key");
  auto tls = std::make_unique<asio::ssl::context>(asio::ssl::context::tls_server);
  SSL_CTX* native = tls->native_handle();
  SSL_CTX_set_min_proto_version(native, TLS1_2_VERSION);
  SSL_CTX_set_options(native, SSL_OP_NO_RENEGOTIATION);
  // OpenSSL would otherwise wait for a pass phrase on the terminal.
  SSL_CTX_set_default_passwd_cb(native, [](char*, int, int, void*) { return 0; });

  const std::string chain = read_text_file(endpoint.tls_cert);
  const std::string key = read_text_file(endpoint.tls_key);
  ErrorCode error;
  tls->use_certificate_chain(asio::buffer(chain), error);
  if (error) refuse("{}: not a usable PEM certificate: {}", endpoint.tls_cert.string(), error.message());
  tls->use_private_key(asio::buffer(key), asio::ssl::context::pem, error);
  if (error || SSL_CTX_check_private_key(native) != 1) {
    refuse("{}: not the unencrypted PEM private key of {}", endpoint.tls_key.string(), endpoint.tls_cert.string());
  }
  return tls;
}

}  // namespace

struct Network::State {
  void listen(const Endpoint& endpoint) {
    if (endpoint.port < 0 || endpoint.port > 65535) refuse("--port must be from 0 to 65535, not {}", endpoint.port);
    if (endpoint.host.empty()) refuse("--host must not be empty");
    ErrorCode error;
    asio::ip::basic_resolver<Tcp, Executor> resolver(io.get_executor());
    const auto found =
        resolver.resolve(endpoint.host, std::to_string(endpoint.port), asio::ip::resolver_base::numeric_service, error);
    if (error) refuse("cannot resolve the host {}: {}", quote(endpoint.host), error.message());
    // IPv4 first: a client that is told "localhost" tries both, but one that is told 127.0.0.1 does not.
    address = found.begin()->endpoint();
    for (const auto& entry : found) {
      if (address.address().is_v6() && entry.endpoint().address().is_v4()) address = entry.endpoint();
    }
    acceptor.open(address.protocol(), error);
    if (!error) acceptor.set_option(asio::socket_base::reuse_address(true), error);
    if (!error) acceptor.bind(address, error);
    if (!error) acceptor.listen(asio::socket_base::max_listen_connections, error);
    if (!error) address = acceptor.local_endpoint(error);
    if (error) {
      fail(Status::Unavailable, "cannot listen on {} port {}: {}", quote(endpoint.host), endpoint.port,
           error.message());
    }
  }

  void accept() {
    acceptor.async_accept([this](const ErrorCode& error, TcpSocket socket) {
      if (!acceptor.is_open()) return;
      if (error) return accept_later(error);
      accept_is_failing = false;
      accept();
      accepted(std::make_unique<AsioSocket>(std::move(socket), tls.get()));
    });
  }

  // Out of descriptors, most likely. The client stays in the backlog, so trying again at once would spin.
  void accept_later(const ErrorCode& error) {
    if (!std::exchange(accept_is_failing, true)) {
      write_log(LogLevel::Warning, "cannot accept connections for now: {}", error.message());
    }
    retry.expires_after(kAcceptRetryDelay);
    retry.async_wait([this](const ErrorCode&) { accept(); });
  }

  void run() {
    while (!io.stopped()) {
      try {
        io.run();
      } catch (const std::exception& error) {
        write_log(LogLevel::Error, "the I/O thread dropped an operation: {}", error.what());
      }
    }
  }

  std::unique_ptr<asio::ssl::context> tls;  // Outlives the sockets that `io` still holds.
  asio::io_context io{1};
  asio::basic_socket_acceptor<Tcp, Executor> acceptor{io.get_executor()};
  Timer retry{io.get_executor()};
  Tcp::endpoint address;
  std::function<void(std::unique_ptr<Socket>)> accepted;
  bool accept_is_failing = false;
  std::thread thread;
};

Network::Network(const Endpoint& endpoint) : state_(std::make_unique<State>()) {
  state_->tls = load_tls(endpoint);
  state_->listen(endpoint);
}

Network::~Network() {  // NOLINT(bugprone-exception-escape)
  stop([] {});
}

void Network::start(std::function<void(std::unique_ptr<Socket>)> accepted) {
  state_->accepted = std::move(accepted);
  state_->accept();
  state_->thread = std::thread([this] { state_->run(); });
}

void Network::post(std::function<void()> task) {
  asio::post(state_->io.get_executor(), std::move(task));
}

void Network::stop(std::function<void()> last_task) {
  if (!state_->thread.joinable()) return;
  post([this, last_task = std::move(last_task)] {
    state_->io.stop();
    ErrorCode ignored;
    state_->acceptor.close(ignored);
    last_task();
  });
  state_->thread.join();
}

std::string Network::url() const {
  const asio::ip::address bound = state_->address.address();
  std::string host = bound.to_string();
  if (bound.is_unspecified()) host = bound.is_v4() ? "127.0.0.1" : "::1";
  if (bound.is_v6()) host = "[" + host + "]";
  return fmt::format("{}://{}:{}", state_->tls ? "https" : "http", host, state_->address.port());
}

bool Network::is_loopback() const {
  return state_->address.address().is_loopback();
}

}  // namespace tickwise::http
