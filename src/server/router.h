#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "server/api_keys.h"
#include "server/origin_policy.h"
#include "server/route.h"
#include "server/server.h"
#include "server/workers.h"

namespace tickwise::server {

RouteOptions route_options_of(const ServerOptions& options);

// Decides from a request's headers whether it may proceed, and hands it to its route on the right thread.
class Router final : public http::Handler {
 public:
  Router(ApiKeys keys, OriginPolicy origins, RouteOptions options, telemetry::Telemetry& telemetry);

  // From any thread, once each. Before the first and after the second, only the telemetry's routes answer.
  void serve(std::shared_ptr<Engine> engine);
  void drain();

  std::variant<http::Response, http::Responder> admit(const http::RequestHead& head) override;
  http::Response explain(const http::RequestHead& head, const http::Refusal& refusal) override;
  http::Headers common_headers(const http::RequestHead& head) override;

 private:
  using SharedTimeline = std::shared_ptr<telemetry::Timeline>;

  const Route* find_route(const http::RequestHead& head) const;
  // Null for a request that gets no receipt.
  SharedTimeline begin_timeline(const http::RequestHead& head);
  http::Response explain_missing_route(const http::RequestHead& head, telemetry::Timeline* timeline) const;
  ApiKey* authenticate(const http::RequestHead& head);
  std::optional<http::Refusal> check_call(const Route& route, ApiKey& key) const;
  Workers& workers_for(const Route& route, const http::Body& body);
  std::unique_ptr<http::Answer> dispatch(const Route& route, const ApiKey& key, const http::RequestHead& head,
                                         const SharedTimeline& timeline, std::shared_ptr<const http::Body> body,
                                         http::Wake wake);

  std::vector<const Route*> routes_;
  ApiKeys keys_;
  ApiKey anonymous_;  // Everyone where no key is set; otherwise a caller of a public route.
  OriginPolicy origins_;
  RouteOptions options_;
  telemetry::Telemetry& telemetry_;

  std::shared_ptr<Engine> engine_;  // Set before `serving_`.
  std::atomic<bool> serving_ = false;
  std::atomic<bool> draining_ = false;

  // Apart, so that neither a huge prompt nor a model load holds up an ordinary request.
  // Having few threads for large bodies also bounds the memory of their JSON trees.
  Workers small_bodies_{4};
  Workers large_bodies_{2};
  Workers slow_routes_{2};
  Workers reports_{2};
};

}  // namespace tickwise::server
