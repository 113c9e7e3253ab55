#include "server/server.h"

#include "base/log.h"
#include "server/http/listener.h"
#include "server/router.h"

namespace tickwise {
namespace {

server::Router make_router(const ServerOptions& options, const http::Network& network,
                           telemetry::Telemetry& telemetry) {
  server::ApiKeys keys(options.api_key, options.api_key_file);
  server::OriginPolicy origins({.cors_origins = options.cors_origins,
                                .allowed_hosts = options.allowed_hosts,
                                .on_loopback = network.is_loopback(),
                                .needs_key = !keys.empty()});
  if (keys.empty() && !network.is_loopback()) {
    write_log(LogLevel::Warning, "no API key is set: whoever can reach {} can use this server", options.host);
  }
  return {std::move(keys), std::move(origins), server::route_options_of(options), telemetry};
}

}  // namespace

server::RouteOptions server::route_options_of(const ServerOptions& options) {
  return {.embed_token_ids = options.embed_token_ids,
          .media = options.media_placeholders ? Media::Placeholder : Media::Refuse};
}

// Destroyed bottom up: the connections close, then the workers end, and only then goes the network that they wake.
struct Server::State {
  State(const ServerOptions& options, std::shared_ptr<telemetry::Telemetry> shared)
      : telemetry(std::move(shared)),
        network({options.host, options.port, options.tls_cert, options.tls_key}),
        router(make_router(options, network, *telemetry)),
        listener(network, router, options.limits, options.heartbeat_seconds) {}

  std::shared_ptr<telemetry::Telemetry> telemetry;
  http::Network network;
  server::Router router;
  http::Listener listener;
};

Server::Server(const ServerOptions& options, std::shared_ptr<telemetry::Telemetry> telemetry)
    : state_(std::make_unique<State>(options, std::move(telemetry))) {}

Server::~Server() = default;

std::string Server::url() const {
  return state_->network.url();
}

void Server::serve(std::shared_ptr<Engine> engine) {
  state_->router.serve(std::move(engine));
}

void Server::drain() {
  state_->router.drain();
  state_->listener.wait_until_idle();
}

}  // namespace tickwise
