#include <fmt/format.h>

#include <array>

#include "base/error.h"
#include "server/embedded_files.h"
#include "server/openai/chat_request.h"
#include "server/responses.h"
#include "server/route.h"

// The routes that belong to no dialect.
namespace tickwise::server {
namespace {

// The router answers for a server that is loading or draining.
Reply health(const Call& call) {
  if (const auto cause = call.telemetry.device_lost()) {
    return error_response({503, "device_lost", "the server needs a restart: " + *cause});
  }
  if (const auto reason = call.telemetry.hang()) return error_response({503, "hung", "the engine is hung: " + *reason});
  return json_response(R"({"status":"ok"})");
}

Reply openapi(const Call& /*call*/) {
  return json_response(std::string(openapi_files().front().content));
}

std::string model_of(const Call& call, const Fields& body) {
  return call.model(body.string("model").value_or(""), Task::Generate);
}

std::vector<Token> tokens_of(const Call& call, const Fields& body) {
  if (body.find("messages") != nullptr) {
    return call.tokenize(body, openai::parse_chat(body, call.options.media), "messages");
  }
  const std::string_view field = body.find("prompt") != nullptr ? "prompt" : "content";
  const auto text = body.string(field);
  if (!text) refuse_field("prompt", "is required, unless content or messages is given");
  return call.tokenize(body, Text{std::string(*text), body.boolean("add_special_tokens").value_or(true)}, field);
}

Reply tokenize(const Call& call) {
  const json::value value = parse_body(call.body);
  const Fields body(value);
  const std::vector<Token> tokens = tokens_of(call, body);
  return json_response(fmt::format(R"({{"tokens":[{}],"count":{}}})", fmt::join(tokens, ","), tokens.size()));
}

Reply detokenize(const Call& call) {
  const json::value value = parse_body(call.body);
  const Fields body(value);
  const std::vector<Token> tokens = as_tokens(body.require("tokens"), "tokens");
  // vLLM's clients read the first name, llama.cpp's the second.
  return json_response(fmt::format(R"({{"prompt":{0},"content":{0}}})",
                                   json_string(call.engine->detokenize(model_of(call, body), tokens))));
}

Reply apply_template(const Call& call) {
  const json::value value = parse_body(call.body);
  const Fields body(value);
  const std::string prompt =
      call.engine->apply_template(model_of(call, body), openai::parse_chat(body, call.options.media));
  return json_response(fmt::format(R"({{"prompt":{}}})", json_string(prompt)));
}

// Unlike a request to generate, this takes only the exact name: a typing error must not unload the only model.
Reply set_loaded(const Call& call, bool loaded) {
  const json::value value = parse_body(call.body);
  const std::string_view name = as_string(Fields(value).require("model"), "model");
  if (call.model(name) != name) refuse_unknown_model(name);
  loaded ? call.engine->load(name) : call.engine->unload(name);
  return json_response(fmt::format(R"({{"model":{},"loaded":{}}})", json_string(name), loaded));
}

constexpr auto kNativeRoutes = std::to_array<Route>({
    {"GET", "/health", Access::Public, health, Pace::Instant},
    {"GET", "/openapi.json", Access::Public, openapi, Pace::Instant},
    {"POST", "/tokenize", Access::Metered, tokenize},
    {"POST", "/detokenize", Access::Metered, detokenize},
    {"POST", "/apply-template", Access::Metered, apply_template},
    {"POST", "/models/load", Access::Admin, [](const Call& call) { return set_loaded(call, true); }, Pace::Slow},
    {"POST", "/models/unload", Access::Admin, [](const Call& call) { return set_loaded(call, false); }, Pace::Slow},
});

}  // namespace

std::span<const Route> native_routes() {
  return kNativeRoutes;
}

}  // namespace tickwise::server
