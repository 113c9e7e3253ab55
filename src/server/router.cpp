#include "server/router.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "server/anthropic/writer.h"
#include "server/dashboard/dashboard.h"
#include "server/responses.h"

namespace tickwise::server {
namespace {

constexpr std::size_t kLargeBodyBytes = 128 << 10;

// What the route's "*" matches, or nothing if the path is not the route's.
std::optional<std::string_view> match(const Route& route, std::string_view path) {
  if (!route.path.ends_with('*')) return path == route.path ? std::optional<std::string_view>("") : std::nullopt;
  const std::string_view prefix = route.path.substr(0, route.path.size() - 1);
  if (!path.starts_with(prefix)) return std::nullopt;
  return path.substr(prefix.size());
}

// An operator needs the telemetry most while the server is loading or draining.
bool needs_engine(const Route& route) {
  return std::ranges::none_of(telemetry_routes(), [&](const Route& other) { return &other == &route; });
}

std::string_view bearer_token(const http::RequestHead& head) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view value = head.header("authorization").value_or("");
  if (http::lower_case(value.substr(0, kScheme.size())) != kScheme) return {};
  return value.substr(std::min(value.find_first_not_of(' ', kScheme.size()), value.size()));
}

std::string_view key_header(const http::RequestHead& head) {
  return head.header("x-api-key").value_or("");
}

http::Refusal refuse_key(const http::RequestHead& head) {
  const bool has_none = bearer_token(head).empty() && key_header(head).empty();
  return {401, "invalid_api_key",
          has_none ? R"(an API key is required, as "Authorization: Bearer KEY" or "x-api-key: KEY")"
                   : "the API key is not valid"};
}

ErrorFormat error_format_of(const http::RequestHead& head) {
  return anthropic::owns_path(head.path) ? anthropic::anthropic_error : openai_error;
}

void warn_of_unknown_models(const ApiKey& key, const std::vector<ModelInfo>& models) {
  if (!key.models) return;
  for (const std::string& name : *key.models) {
    if (std::ranges::find(models, name, &ModelInfo::name) != models.end()) continue;
    write_log(LogLevel::Warning, "the key {} lists the model {}, which is not configured", quote(key.caller.name),
              quote(name));
  }
}

}  // namespace

Router::Router(ApiKeys keys, OriginPolicy origins, RouteOptions options, telemetry::Telemetry& telemetry)
    : routes_(all_routes()),
      keys_(std::move(keys)),
      anonymous_{.admin = keys_.empty()},
      origins_(std::move(origins)),
      options_(options),
      telemetry_(telemetry) {}

void Router::serve(std::shared_ptr<Engine> engine) {
  for (const ApiKey& key : keys_.all()) warn_of_unknown_models(key, engine->models());
  engine_ = std::move(engine);
  serving_ = true;
}

void Router::drain() {
  draining_ = true;
}

std::variant<http::Response, http::Responder> Router::admit(const http::RequestHead& head) {
  const SharedTimeline timeline = begin_timeline(head);
  const auto explain = [timeline, format = error_format_of(head)](const http::Refusal& refusal) {
    return error_response(refusal, timeline.get(), format);
  };
  if (const auto refusal = origins_.check(head)) return explain(*refusal);
  if (auto response = origins_.preflight(head)) return std::move(*response);
  if (auto file = dashboard_file(head)) return std::move(*file);

  const Route* route = find_route(head);
  ApiKey* key = route != nullptr && route->access == Access::Public ? &anonymous_ : authenticate(head);
  if (key == nullptr) return explain(refuse_key(head));
  if (route == nullptr) return explain_missing_route(head, timeline.get());
  if (const auto refusal = check_call(*route, *key)) return explain(*refusal);
  return http::Responder{
      .answer =
          [this, route, key, head, timeline](std::shared_ptr<const http::Body> body, http::Wake wake) {
            return dispatch(*route, *key, head, timeline, std::move(body), std::move(wake));
          },
      .explain = explain,
      .delays_drain = needs_engine(*route)};
}

http::Response Router::explain(const http::RequestHead& head, const http::Refusal& refusal) {
  return error_response(refusal, begin_timeline(head).get(), error_format_of(head));
}

http::Headers Router::common_headers(const http::RequestHead& head) {
  return origins_.cors_headers(head);
}

const Route* Router::find_route(const http::RequestHead& head) const {
  const std::string_view method = head.method == "HEAD" ? "GET" : std::string_view(head.method);
  for (const Route* route : routes_) {
    if (route->method == method && match(*route, head.path)) return route;
  }
  return nullptr;
}

Router::SharedTimeline Router::begin_timeline(const http::RequestHead& head) {
  if (head.method != "POST") return nullptr;
  const Route* route = find_route(head);
  const std::optional<RequestType> type = route != nullptr ? route->type : openai::type_of_known_path(head.path);
  if (!type) return nullptr;
  SharedTimeline timeline = telemetry_.begin({.type = *type,
                                              .first_byte = head.first_byte,
                                              .traceparent = head.header("traceparent").value_or(""),
                                              .client_request_id = head.header("x-request-id").value_or("")});
  if (const ApiKey* key = authenticate(head)) timeline->set_caller(key->caller.name);
  return timeline;
}

http::Response Router::explain_missing_route(const http::RequestHead& head, telemetry::Timeline* timeline) const {
  std::string allowed;
  for (const Route* route : routes_) {
    if (!match(*route, head.path)) continue;
    allowed += fmt::format("{}{}", allowed.empty() ? "" : ", ", route->method == "GET" ? "GET, HEAD" : route->method);
  }
  if (!allowed.empty()) {
    http::Response response = error_response(
        {405, "method_not_allowed", fmt::format("{} takes {}, not {}", quote(head.path), allowed, quote(head.method))},
        nullptr, error_format_of(head));
    response.headers.push_back({"Allow", allowed});
    return response;
  }
  if (openai::type_of_known_path(head.path)) {
    return error_response(Error(Status::Unimplemented, fmt::format("{} is not implemented", quote(head.path))),
                          timeline);
  }
  return error_response({404, "unknown_url", fmt::format("there is no route {}", quote(head.path))}, nullptr,
                        error_format_of(head));
}

ApiKey* Router::authenticate(const http::RequestHead& head) {
  if (keys_.empty()) return &anonymous_;
  ApiKey* key = keys_.find(bearer_token(head));
  return key != nullptr ? key : keys_.find(key_header(head));
}

std::optional<http::Refusal> Router::check_call(const Route& route, ApiKey& key) const {
  if (route.access == Access::Admin && !key.admin) {
    return http::Refusal{403, "admin_required", fmt::format("{} needs an admin key", route.path)};
  }
  if (!needs_engine(route)) return std::nullopt;
  if (draining_) return http::Refusal{503, "draining", "the server is draining: it takes no new requests"};
  if (!serving_) return http::Refusal{503, "loading", "the server is loading its model"};
  if (route.access != Access::Metered || !key.rate_limit) return std::nullopt;
  const int wait_seconds = key.rate_limit->take(Clock::now());
  if (wait_seconds == 0) return std::nullopt;
  return http::Refusal{429, "rate_limit_exceeded",
                       fmt::format("this key is at its limit of {} requests per minute", key.rate_limit->per_minute()),
                       wait_seconds};
}

Workers& Router::workers_for(const Route& route, const http::Body& body) {
  if (route.pace == Pace::Report) return reports_;
  if (route.pace == Pace::Slow) return slow_routes_;
  return body.bytes().size() > kLargeBodyBytes ? large_bodies_ : small_bodies_;
}

std::unique_ptr<http::Answer> Router::dispatch(const Route& route, const ApiKey& key, const http::RequestHead& head,
                                               const SharedTimeline& timeline, std::shared_ptr<const http::Body> body,
                                               http::Wake wake) {
  Workers& workers = workers_for(route, *body);
  auto work = [this, &route, &key, head, timeline, body = std::move(body), wake]() -> Reply {
    try {
      Engine* engine = serving_ ? engine_.get() : nullptr;
      return route.handle(
          {engine, telemetry_, timeline, key, head, *match(route, head.path), body->bytes(), wake, options_});
    } catch (const std::exception& exception) {
      return error_response(as_error(exception), timeline.get(), error_format_of(head));
    }
  };
  return route.pace == Pace::Instant ? answer_now(work()) : workers.run(std::move(work), std::move(wake));
}

}  // namespace tickwise::server
