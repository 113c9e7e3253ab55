#include "server/openai/completion_route.h"

#include <fmt/core.h>

#include "base/error.h"
#include "base/units.h"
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

// Echoes are held until the whole batch has been submitted, so no retry helps one that fills the queue by itself.
// The engine sees a prompt at a time and cannot tell. These sizes are a little above those that it counts.
void refuse_echo_that_never_fits(const Engine& engine, const Request& shared,
                                 const std::vector<std::shared_ptr<telemetry::Timeline>>& prompts) {
  const std::uint64_t copies = shared.best_of.value_or(shared.n) + 1;
  const std::uint64_t per_token = 64 + copies * sizeof(Token) + (shared.logprobs ? 128 + 64 * *shared.logprobs : 0);
  std::uint64_t per_copy = 4096 + 64 * shared.sampling.logit_bias.size();
  for (const std::string& stop : shared.stop) per_copy += 16 * stop.size();
  std::uint64_t bytes = 0;
  for (const auto& prompt : prompts) bytes += copies * per_copy + per_token * prompt->receipt().input_tokens;
  const std::uint64_t share = memory_for_bodies({.memory = engine.info().memory_budget});
  if (bytes < share) return;
  refuse_field("echo",
               "the first {} prompts fill the {} that the memory budget leaves for requests (--memory): "
               "send smaller batches",
               prompts.size(), format_size(share));
}

}  // namespace

// Each prompt is a request of its own to the engine. The last has the call's timeline, so that a refusal of any
// prompt finds that one still open.
Reply completions(const Call& call) {
  CompletionRequest parsed = parse_completion_request(Fields(parse_body(call.body)));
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
      request.timeline = call.telemetry.begin(
          {.type = RequestType::Completion, .traceparent = call.head.header("traceparent").value_or("")});
      request.timeline->set_stream(parsed.stream);
    }
    timelines.push_back(request.timeline);
    try {
      parts.push_back(call.engine->submit(std::move(request)));
    } catch (const Error& error) {
      if (shared.echo && index > 0 && error.code() == "queue_full") {
        refuse_echo_that_never_fits(*call.engine, shared, timelines);
      }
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
