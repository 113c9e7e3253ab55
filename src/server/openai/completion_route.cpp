#include "server/openai/completion_route.h"

#include <fmt/core.h>

#include "base/error.h"
#include "server/openai/completion_request.h"
#include "server/openai/completion_writer.h"
#include "server/openai/prompt_batch.h"

namespace tickwise::server::openai {
namespace {

Error naming_prompt(const Error& error, std::size_t index) {
  constexpr std::string_view kField = "prompt";
  const std::string_view message = error.what();
  if (error.field() != kField || !message.starts_with(kField)) return error;
  const std::string field = fmt::format("{}[{}]", kField, index);
  return {error.status(), field + std::string(message.substr(kField.size())), field, error.code()};
}

}  // namespace

// Each prompt is a request of its own to the engine. The last has the call's timeline, so that a refusal of any
// prompt finds that one still open.
Reply completions(const Call& call) {
  CompletionRequest parsed = parse_completion_request(Fields(call.parse_request()));
  const Request& shared = parsed.request;
  call.timeline->set_stream(parsed.stream);
  call.address(parsed.request, Task::Generate);

  const std::size_t count = parsed.prompts.size();
  std::vector<std::unique_ptr<Generation>> parts;
  std::vector<std::shared_ptr<telemetry::Timeline>> timelines;
  for (std::size_t index = 0; index < count; ++index) {
    Request request = shared;
    request.prompt = std::move(parsed.prompts[index]);
    if (index + 1 < count) {
      request.timeline = call.telemetry.begin({.type = RequestType::Completion,
                                               .traceparent = call.head.header("traceparent").value_or(""),
                                               .client_request_id = call.timeline->client_request_id()});
      request.timeline->set_stream(parsed.stream);
    }
    timelines.push_back(request.timeline);
    try {
      parts.push_back(parts.empty() ? call.engine->submit(std::move(request))
                                    : call.engine->submit(std::move(request), *parts.back()));
    } catch (const Error& error) {
      throw count > 1 ? naming_prompt(error, index) : error;
    }
  }

  AnswerShape shape{.choices = static_cast<int>(count) * shared.n,
                    .logprobs = shared.logprobs.has_value(),
                    .stream = parsed.stream,
                    .include_usage = parsed.include_usage,
                    .echo = shared.echo};
  if (count > 1) shape.prompt_timelines = std::move(timelines);
  return answer_with(join_prompts(std::move(parts), shared.n, shape.logprobs),
                     make_completion_writer(shape, call.timeline->id(), shared.model), call.timeline, call.wake);
}

}  // namespace tickwise::server::openai
