#include <fmt/format.h>

#include <array>
#include <boost/json/serialize.hpp>

#include "base/error.h"
#include "base/ids.h"
#include "server/openai/chat_request.h"
#include "server/openai/completion_request.h"
#include "server/openai/responses_request.h"
#include "server/responses.h"
#include "server/route.h"

// What vllm-router and llm-d ask of a worker, as docs/fleet.md lists it.
namespace tickwise::server {
namespace {

std::string rendered(const std::vector<Token>& tokens) {
  return fmt::format(R"({{"token_ids":[{}]}})", fmt::join(tokens, ","));
}

// A router sends a request to the worker that has seen the most of these tokens.
Reply render_chat(const Call& call) {
  const json::value value = parse_body(call.body);
  const Fields body(value);
  return json_response(rendered(call.tokenize(body, openai::parse_chat(body, call.options.media), "messages")));
}

Reply render_response(const Call& call) {
  const json::value value = parse_body(call.body);
  const Fields body(value);
  const Prompt prompt = openai::parse_responses_request(body, call.options.media).request.prompt;
  return json_response(rendered(call.tokenize(body, prompt, "input")));
}

Reply render_completions(const Call& call) {
  const json::value value = parse_body(call.body);
  const Fields body(value);
  std::string list;
  for (const auto& tokens : call.tokenize_all(body, openai::parse_completion_request(body).prompts, "prompt")) {
    append_item(list, rendered(tokens));
  }
  return json_response(fmt::format("[{}]", list));
}

Reply current_load(const Call& call) {
  const EngineStats stats = call.engine->stats();
  return json_response(fmt::format(R"({{"load":{}}})", stats.requests_waiting + stats.requests_running));
}

// The one that a router takes to be the worker's.
ModelInfo first_loaded_model(const Call& call) {
  for (const ModelInfo& model : call.engine->models()) {
    if (model.loaded && call.key.may_use(model.name)) return model;
  }
  throw Error(Status::Unavailable, "no model is loaded", {}, "model_not_loaded");
}

Reply model_info(const Call& call) {
  const ModelInfo model = first_loaded_model(call);
  return json_response(json::serialize(json::object{{"model_id", json::string_view(model.name)},
                                                    {"task", name_of(model.task)},
                                                    {"max_model_len", model.max_context}}));
}

Reply server_info(const Call& call) {
  const EngineInfo info = call.engine->info();
  const EngineStats stats = call.engine->stats();
  return json_response(
      json::serialize(json::object{{"engine_version", TICKWISE_VERSION},
                                   {"instruction_set", json::string_view(info.instruction_set)},
                                   {"threads", info.threads},
                                   {"kv_block_size", kPageTokens},
                                   {"total_kv_blocks", stats.pages_free + stats.pages_in_use + stats.pages_cached}}));
}

template <class AnyRequest>
AnyRequest as_probe(AnyRequest request, const Call& call, const ModelInfo& model) {
  request.model = model.name;
  request.caller = call.key.caller;
  request.timeout = std::chrono::seconds(20);
  return request;
}

std::unique_ptr<Generation> submit_probe(const Call& call, const ModelInfo& model) {
  if (model.task == Task::Embed) {
    EmbeddingRequest request;
    request.inputs.emplace_back("a");
    return call.engine->embed(as_probe(std::move(request), call, model));
  }
  if (model.task == Task::Rerank) {
    RerankRequest request;
    request.query = "a";
    request.documents = {"b"};
    return call.engine->rerank(as_probe(std::move(request), call, model));
  }
  return call.engine->submit(as_probe(Request{.prompt = Text{"a"}, .max_tokens = 1}, call, model));
}

// It holds no thread, so probes that wait for a busy engine delay no other route.
class ProbeAnswer final : public http::Answer {
 public:
  ProbeAnswer(std::unique_ptr<Generation> probe, http::Wake wake) : probe_(std::move(probe)) {
    probe_->on_ready(std::move(wake));
  }

  std::optional<http::Response> poll() override {
    try {
      while (const std::optional<Event> event = probe_->poll()) {
        const auto* final = std::get_if<Final>(&*event);
        if (final == nullptr) continue;
        if (final->error) throw Error(*final->error);
        return json_response(R"({"status":"ok"})");
      }
    } catch (const std::exception& exception) {
      return error_response(as_error(exception), nullptr);
    }
    return std::nullopt;
  }

  std::optional<http::Response> heartbeat() override { return std::nullopt; }

 private:
  std::unique_ptr<Generation> probe_;
};

Reply health_by_generating(const Call& call) {
  // The engine keeps the probe's deadline too, so a hung one would never answer.
  if (const auto reason = call.telemetry.hang()) return error_response({503, "hung", "the engine is hung: " + *reason});
  return std::make_unique<ProbeAnswer>(submit_probe(call, first_loaded_model(call)), call.wake);
}

Reply flush_cache(const Call& call) {
  call.engine->clear_cache();
  return json_response(R"({"status":"ok"})");
}

constexpr auto kFleetRoutes = std::to_array<Route>({
    {"POST", "/v1/chat/completions/render", Access::Metered, render_chat},
    {"POST", "/v1/completions/render", Access::Metered, render_completions},
    {"POST", "/v1/responses/render", Access::Metered, render_response},
    // The router sends no key for it, and /metrics tells as much.
    {"GET", "/get_load", Access::Public, current_load, Pace::Report},
    {"GET", "/get_model_info", Access::AnyKey, model_info},
    {"GET", "/get_server_info", Access::AnyKey, server_info},
    {"GET", "/health_generate", Access::Metered, health_by_generating},
    {"POST", "/flush_cache", Access::Admin, flush_cache, Pace::Slow},
});

}  // namespace

std::span<const Route> fleet_routes() {
  return kFleetRoutes;
}

}  // namespace tickwise::server
