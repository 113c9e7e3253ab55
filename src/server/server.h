#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "server/http/limits.h"

namespace tickwise {

class Engine;

namespace telemetry {
class Telemetry;
}

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;  // 0 takes a free one.

  std::string api_key;                 // One admin key. With neither this nor a key file, no key is needed.
  std::filesystem::path api_key_file;  // TOML, described in docs/security.md.
  std::filesystem::path tls_cert;      // A PEM chain. TLS needs both this and its key.
  std::filesystem::path tls_key;
  std::vector<std::string> cors_origins;   // Such as "https://chat.example.com", or "*". Empty closes CORS.
  std::vector<std::string> allowed_hosts;  // Host names accepted besides loopback's, for a reverse proxy.

  double heartbeat_seconds = 15;    // A silent stream gets a comment this often. 0 sends none.
  bool embed_token_ids = false;     // Off, because clients send the ids of OpenAI's tokenizer, whatever the model.
  bool media_placeholders = false;  // An image, audio or a file in a chat becomes a short text, and is not refused.
  http::Limits limits;
};

// The HTTP front end. It runs on threads of its own, which inherit the signal mask of the thread that constructs it.
class Server {
 public:
  // Listens at once, and answers 503 until serve() is called. Throws Error for a bad option or a port that is taken.
  // The engine that it will serve must have the same `telemetry`.
  Server(const ServerOptions& options, std::shared_ptr<telemetry::Telemetry> telemetry);
  // Closes every connection, which cancels its request.
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  // Such as "http://127.0.0.1:8000": the real port, and a host that a client on this machine can use.
  std::string url() const;

  // Starts to answer with this engine, and returns at once.
  void serve(std::shared_ptr<Engine> engine);

  // Answers new requests with 503, except those that read the telemetry, and returns when those in flight have been
  // answered in full.
  void drain();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tickwise
