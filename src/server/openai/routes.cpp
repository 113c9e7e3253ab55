#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <ctime>

#include "server/openai/chat_request.h"
#include "server/openai/chat_writer.h"
#include "server/openai/completion_route.h"
#include "server/openai/embeddings.h"
#include "server/openai/responses_writer.h"
#include "server/responses.h"
#include "server/route.h"

namespace tickwise::server::openai {
namespace {

Reply chat_completions(const Call& call) {
  ParsedRequest parsed = parse_chat_request(Fields(call.parse_request()), call.options.media);
  Request& request = parsed.request;
  call.address(request, Task::Generate);
  auto writer = make_chat_writer({request.n, request.logprobs.has_value(), parsed.stream, parsed.include_usage},
                                 call.timeline->id(), request.model);
  return call.generate(std::move(request), std::move(writer));
}

Reply responses(const Call& call) {
  auto [request, shape] = parse_responses_request(Fields(call.parse_request()), call.options.media);
  call.address(request, Task::Generate);
  auto writer = make_responses_writer(std::move(shape), call.timeline->id(), request.model);
  return call.generate(std::move(request), std::move(writer));
}

Reply embeddings(const Call& call) {
  auto [request, encoding] = parse_embedding_request(Fields(call.parse_request()), call.options.embed_token_ids);
  call.address(request, Task::Embed);
  return answer_with(call.engine->embed(std::move(request)), make_embedding_writer(encoding), call.timeline, call.wake);
}

json::object describe(const ModelInfo& model) {
  static const std::time_t first_listed = std::time(nullptr);  // Model files carry no date.
  return {{"id", json::string_view(model.name)},
          {"object", "model"},
          {"created", first_listed},
          {"owned_by", "tickwise"},
          {"loaded", model.loaded},
          {"max_model_len", model.loaded ? json::value(model.max_context) : json::value()},
          {"task", model.loaded ? json::value(name_of(model.task)) : json::value()},
          {"pooling", model.pooling ? json::value(name_of(*model.pooling)) : json::value()},
          {"dimensions", model.pooling ? json::value(model.embedding_dimensions) : json::value()}};
}

Reply list_models(const Call& call) {
  json::array data;
  for (const ModelInfo& model : call.engine->models()) {
    if (call.key.may_use(model.name)) data.emplace_back(describe(model));
  }
  return json_response(json::serialize(json::object{{"object", "list"}, {"data", std::move(data)}}));
}

Reply retrieve_model(const Call& call) {
  for (const ModelInfo& model : call.engine->models()) {
    if (model.name == call.path_rest && call.key.may_use(model.name)) {
      return json_response(json::serialize(describe(model)));
    }
  }
  refuse_unknown_model(call.path_rest);
}

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/v1/chat/completions", Access::Metered, chat_completions, Pace::Normal, RequestType::Chat},
    {"POST", "/v1/completions", Access::Metered, completions, Pace::Normal, RequestType::Completion},
    {"POST", "/v1/responses", Access::Metered, responses, Pace::Normal, RequestType::Chat},
    {"POST", "/v1/embeddings", Access::Metered, embeddings, Pace::Normal, RequestType::Embedding},
    {"GET", "/v1/models", Access::AnyKey, list_models},
    {"GET", "/v1/models/*", Access::AnyKey, retrieve_model},
});

}  // namespace

std::span<const Route> routes() {
  return kRoutes;
}

std::optional<RequestType> type_of_known_path(std::string_view path) {
  constexpr auto kResources =
      std::to_array<std::string_view>({"assistants", "audio", "batches", "chat/completions", "containers",
                                       "conversations", "evals", "files", "fine_tuning", "images", "moderations",
                                       "realtime", "responses", "threads", "uploads", "vector_stores", "videos"});
  if (!path.starts_with("/v1/")) return std::nullopt;
  path.remove_prefix(4);
  const bool known = std::ranges::any_of(kResources, [&](std::string_view name) {
    return path.starts_with(name) && (path.size() == name.size() || path[name.size()] == '/');
  });
  return known ? std::optional(RequestType::Completion) : std::nullopt;
}

}  // namespace tickwise::server::openai
