#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "server/api_keys.h"
#include "server/chat_fields.h"
#include "server/generation_answer.h"
#include "server/http/handler.h"
#include "telemetry/telemetry.h"
#include "tickwise/engine.h"

// To add a route, write a function of a Call and put it in the table at the end of its file.
namespace tickwise::server {

// The server's options that routes read.
struct RouteOptions {
  bool embed_token_ids = false;
  Media media = Media::Refuse;
};

// A request that has passed the access checks.
struct Call {
  Engine* engine;  // Null while it loads, when only the routes of telemetry_routes() answer.
  telemetry::Telemetry& telemetry;
  std::shared_ptr<telemetry::Timeline> timeline;  // Null unless the route has a type.
  const ApiKey& key;
  const http::RequestHead& head;
  std::string_view path_rest;  // What the "*" in the route's path matched.
  std::string_view body;
  http::Wake wake;
  const RouteOptions& options;

  // The body of a route that has a type. Its `request_id` names a request that no header has named.
  json::value parse_request() const;

  // The name of the configured model that this request gets. To a key, a model that it may not use does not exist.
  std::string model(std::string_view requested) const;
  // The same, but a name that is absent or unknown gets the only model that could serve the task, if there is one.
  std::string model(std::string_view requested, Task task) const;

  // Gives a Request or a BatchRequest its model, its caller and its timeline.
  template <class AnyRequest>
  void address(AnyRequest& request, Task task) const {
    request.model = model(request.model, task);
    request.caller = key.caller;
    request.timeline = timeline;
  }

  // Submits a request that has been addressed, and answers with its events.
  std::unique_ptr<http::Answer> generate(Request request, std::unique_ptr<AnswerWriter> writer) const;

  // With the model that `fields` names. Refuses a prompt that is too large in the name of `field`.
  std::vector<Token> tokenize(const Fields& fields, const Prompt& prompt, std::string_view field) const;
  std::vector<std::vector<Token>> tokenize_all(const Fields& fields, std::span<const Prompt> prompts,
                                               std::string_view field) const;
};

[[noreturn]] void refuse_unknown_model(std::string_view name);

using Reply = std::variant<http::Response, std::unique_ptr<http::Answer>>;

enum class Access {
  Public,
  AnyKey,
  Metered,  // Any key, and the request counts towards its rate limit.
  Admin,
};

enum class Pace {
  Instant,  // Runs on the I/O thread, so it answers however busy the workers are. It must never wait.
  Report,   // Reads the telemetry, on threads that no request's work can take.
  Normal,
  Slow,  // May take minutes, and runs apart from the rest.
};

struct Route {
  std::string_view method;  // GET serves HEAD too.
  std::string_view path;    // A final "*" matches any rest.
  Access access;
  Reply (*handle)(const Call&);  // An Error that it throws becomes the response.
  Pace pace = Pace::Normal;
  std::optional<RequestType> type = std::nullopt;  // With one, each request has a receipt, even if it is refused.
};

std::vector<const Route*> all_routes();

std::span<const Route> native_routes();
std::span<const Route> telemetry_routes();
std::span<const Route> rerank_routes();
std::span<const Route> fleet_routes();

namespace openai {

std::span<const Route> routes();

// For a path that belongs to OpenAI's API and has no route here, the type under which it is counted.
std::optional<RequestType> type_of_known_path(std::string_view path);

}  // namespace openai

namespace anthropic {

std::span<const Route> routes();

// Whether a path belongs to Anthropic's API, with a route here or not.
bool owns_path(std::string_view path);

}  // namespace anthropic

}  // namespace tickwise::server
