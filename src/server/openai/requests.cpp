#include "server/openai/requests.h"

#include <array>

#include "base/error.h"
#include "server/common_fields.h"

namespace tickwise::server::openai {
namespace {

constexpr auto kUnsupportedInGeneration = std::to_array<Unsupported>({
    {"audio"},
    {"modalities", {R"(["text"])", "[]"}},
    {"moderation"},
    {"web_search_options"},
});

}  // namespace

ParsedRequest parse_shared_fields(const Fields& body) {
  refuse_any_of(kUnsupportedInGeneration, body);
  ParsedRequest parsed = parse_generation_fields(body);
  Request& request = parsed.request;
  if (const auto format = body.object("response_format")) parse_format(*format, "json_schema", request);
  // With `echo` there is something to return even without a new token.
  const int least_tokens = body.boolean("echo").value_or(false) ? 0 : 1;
  request.max_tokens = body.integer("max_tokens", least_tokens);
  if (const auto most = body.integer("max_completion_tokens", least_tokens)) request.max_tokens = most;
  request.stop = parse_stop(body, "stop");
  request.n = body.integer("n", 1, kMaxChoices).value_or(1);
  request.best_of = body.integer("best_of", request.n, kMaxChoices);

  if (const auto options = body.object("stream_options")) {
    parsed.include_usage = options->boolean("include_usage").value_or(false);
  }
  if (request.best_of == request.n) request.best_of.reset();
  if (parsed.stream && request.best_of)
    refuse_field("best_of", "cannot be streamed: the best is known only at the end");
  return parsed;
}

void parse_format(const Fields& format, std::string_view wrapper, Request& request) {
  const std::string_view type = format.required_string("type");
  if (type == "json_schema") {
    constrain_to_schema(request, wrapper.empty() ? format : format.required_object(wrapper), "schema");
  } else if (type == "json_object" && format.find("schema") != nullptr) {  // llama.cpp's spelling.
    constrain_to_schema(request, format, "schema");
  } else if (type == "json_object") {
    constrain_to_any_object(request, format.path());
  } else if (type != "text") {
    refuse_unsupported(format.path_of("type"), fmt::format("the type {}", quote(type)));
  }
}

}  // namespace tickwise::server::openai
