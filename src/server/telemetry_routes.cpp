#include <array>
#include <charconv>
#include <cstdint>
#include <type_traits>

#include "base/error.h"
#include "base/json.h"
#include "server/responses.h"
#include "server/route.h"
#include "telemetry/documents.h"
#include "tickwise/devices.h"

// The routes of docs/observability.md. None of them waits for the engine.
namespace tickwise::server {
namespace {

constexpr std::size_t kDefaultLimit = 100;
constexpr double kDefaultTraceSeconds = 60;

telemetry::Viewer viewer_of(const Call& call) {
  return call.key.admin ? telemetry::Viewer() : telemetry::Viewer(call.key.caller.name);
}

template <class Number>
Number parameter(const Call& call, std::string_view name, Number otherwise) {
  const std::optional<std::string> text = call.head.parameter(name);
  if (!text) return otherwise;
  Number value{};
  const char* const last = text->data() + text->size();
  const auto [end, error] = std::from_chars(text->data(), last, value);
  if (error == std::errc() && end == last && static_cast<double>(value) >= 0) return value;
  refuse_field(name, "must be a {}number of 0 or more, not {}", std::is_integral_v<Number> ? "whole " : "",
               quote(*text));
}

http::Response document(json::object members) {
  return json_response(telemetry::json_text(std::move(members)));
}

http::Response exposition(telemetry::MetricsFormat format, std::string body) {
  return {200, {{"Content-Type", std::string(content_type(format))}}, std::move(body)};
}

Reply metrics(const Call& call) {
  const telemetry::MetricsFormat format = telemetry::choose_metrics_format(call.head.header("accept").value_or(""),
                                                                           call.head.parameter("format").value_or(""));
  return exposition(format, call.telemetry.metrics(format));
}

Reply dispatches(const Call& call) {
  const std::string format = call.head.parameter("format").value_or("json");
  if (format == "json") return document(call.telemetry.dispatches());
  if (format != "prometheus") refuse_field("format", "must be json or prometheus, not {}", quote(format));
  return exposition(telemetry::MetricsFormat::Text, call.telemetry.dispatches_as_prometheus());
}

Reply reset_dispatches(const Call& call) {
  call.telemetry.reset_dispatches();
  return json_response(R"({"status":"ok"})");
}

Reply list_requests(const Call& call) {
  std::string list;
  const std::size_t limit = parameter(call, "limit", kDefaultLimit);
  const std::optional<std::string> client_request_id = call.head.parameter("client_request_id");
  for (const Receipt& receipt : call.telemetry.requests(viewer_of(call), limit, client_request_id)) {
    if (!list.empty()) list += ',';
    list += to_json(receipt);
  }
  return json_response(fmt::format(R"({{"requests":[{}]}})", list));
}

// Another key's request gets the same answer as one that never was.
Reply one_request(const Call& call) {
  if (const auto receipt = call.telemetry.request(viewer_of(call), call.path_rest)) {
    return json_response(to_json(*receipt));
  }
  // Any caller can choose any id, so even an admin finds only its own this way.
  if (const auto own = call.telemetry.requests(call.key.caller.name, 1, call.path_rest); !own.empty()) {
    return json_response(to_json(own.front()));
  }
  return error_response(
      {404, "request_not_found",
       fmt::format("there is no request {} among the running and recent ones", quote(call.path_rest))});
}

// Only an engine knows whether it may start the GPU drivers.
Backends backends_while_loading() {
  Backends backends = probe_backends("cpu");
  backends.selected = "unknown";
  backends.reason = "The server is loading its model.";
  return backends;
}

Reply stats(const Call& call) {
  json::object all = call.telemetry.stats(viewer_of(call));
  all["backend"] = telemetry::backend_json(call.engine != nullptr ? call.engine->backends() : backends_while_loading());
  return document(std::move(all));
}

Reply steps(const Call& call) {
  json::object all;
  all["steps"] =
      call.telemetry.steps(parameter(call, "after", std::uint64_t{0}), parameter(call, "limit", kDefaultLimit));
  return document(std::move(all));
}

Reply pools(const Call& call) {
  json::object all;
  all["pools"] = call.telemetry.pools();
  return document(std::move(all));
}

Reply trace(const Call& call) {
  return json_response(call.telemetry.trace(parameter(call, "seconds", kDefaultTraceSeconds)));
}

constexpr auto kTelemetryRoutes = std::to_array<Route>({
    {"GET", "/metrics", Access::Public, metrics, Pace::Instant},
    {"GET", "/metrics/dispatch", Access::AnyKey, dispatches, Pace::Instant},
    {"POST", "/metrics/dispatch/reset", Access::Admin, reset_dispatches, Pace::Instant},
    {"GET", "/requests", Access::AnyKey, list_requests, Pace::Report},
    {"GET", "/requests/*", Access::AnyKey, one_request, Pace::Report},
    {"GET", "/stats", Access::AnyKey, stats, Pace::Report},
    // These three show single requests of other keys.
    {"GET", "/stats/steps", Access::Admin, steps, Pace::Report},
    {"GET", "/stats/pools", Access::Admin, pools, Pace::Report},
    {"GET", "/trace", Access::Admin, trace, Pace::Report},
});

}  // namespace

std::span<const Route> telemetry_routes() {
  return kTelemetryRoutes;
}

}  // namespace tickwise::server
