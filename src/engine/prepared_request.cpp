#include "engine/prepared_request.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/ids.h"
#include "engine/prompt.h"
#include "sampling/settings.h"
#include "telemetry/timeline.h"

namespace tickwise {
namespace {

constexpr std::size_t kMaxCacheSaltBytes = 1024;

void require_range(std::string_view field, int value, int least, int most) {
  if (value < least || value > most) refuse_field(field, "must be between {} and {}, not {}", least, most, value);
}

void check_limits(const Request& request) {
  if (request.max_tokens && *request.max_tokens < 1) {
    refuse_field("max_tokens", "must be at least 1, not {}", *request.max_tokens);
  }
  if (request.min_tokens < 0) refuse_field("min_tokens", "must be at least 0, not {}", request.min_tokens);
  if (request.max_tokens && request.min_tokens > *request.max_tokens) {
    refuse_field("min_tokens", "must be at most max_tokens, {}, not {}", *request.max_tokens, request.min_tokens);
  }
  require_range("n", request.n, 1, kMaxChoices);
  if (request.best_of) require_range("best_of", *request.best_of, request.n, kMaxChoices);
  if (request.logprobs) require_range("logprobs", *request.logprobs, 0, kMaxTopLogprobs);
  if (request.stop.size() > kMaxStopStrings) {
    refuse_field("stop", "at most {} strings are allowed, not {}", kMaxStopStrings, request.stop.size());
  }
  for (const std::string& stop : request.stop) {
    if (stop.size() <= kMaxStopStringBytes) continue;
    refuse_field("stop", "a string may have at most {} bytes, not {}", kMaxStopStringBytes, stop.size());
  }
  if (request.cache_salt.size() > kMaxCacheSaltBytes) {
    refuse_field("cache_salt", "may have at most {} bytes, not {}", kMaxCacheSaltBytes, request.cache_salt.size());
  }
  if (request.timeout && !(request.timeout->count() > 0)) {
    refuse_field("timeout", "must be above 0 seconds, not {}", request.timeout->count());
  }
}

std::optional<Clock::time_point> deadline_of(const Request& request, Clock::time_point submitted) {
  // Anything longer means no limit, and might overflow the clock.
  if (!request.timeout || *request.timeout > std::chrono::years(1)) return std::nullopt;
  return submitted + std::chrono::duration_cast<Clock::duration>(*request.timeout);
}

}  // namespace

bool PreparedRequest::ends_answer(Token token) const {
  const std::span<const Token> ends = text->tokenizer().end_tokens();
  return !ignore_eos && std::ranges::find(ends, token) != ends.end();
}

std::uint64_t PreparedRequest::bytes() const {
  constexpr std::uint64_t kPerChoice = 2048;
  constexpr std::uint64_t kPerBias = 64;
  constexpr std::uint64_t kPerStopByte = 12;  // The engine and the reader each have a matcher.
  std::uint64_t per_choice = kPerChoice + prompt.size() * sizeof(Token) + sampling.logit_bias.size() * kPerBias;
  for (const std::string& string : stop) per_choice += string.size() * kPerStopByte;
  return (choices + 1) * per_choice;
}

PreparedRequest prepare_request(Request request, std::string model, std::shared_ptr<const ModelText> text,
                                int context) {
  const Clock::time_point submitted = Clock::now();
  check_limits(request);
  validate_sampling(request.sampling, text->tokenizer().size());
  Sampling sampling = with_defaults(std::move(request.sampling), text->sampling_defaults());
  if (!sampling.seed) sampling.seed = random_bits();

  FittedPrompt prompt = fit_prompt(*text, request, context);
  const int max_tokens =
      std::min(request.max_tokens.value_or(context), context - static_cast<int>(prompt.tokens.size()));
  std::erase(request.stop, "");
  if (request.timeline) {
    request.timeline->set_input_tokens(static_cast<int>(prompt.tokens.size()));
    request.timeline->set_sampling(request.max_tokens, sampling);
  }
  return {.model = std::move(model),
          .text = std::move(text),
          .submitted = submitted,
          .deadline = deadline_of(request, submitted),
          .prompt = std::move(prompt.tokens),
          .truncated_tokens = prompt.dropped,
          .is_chat = std::holds_alternative<Chat>(request.prompt),
          .sampling = std::move(sampling),
          .max_tokens = max_tokens,
          .min_tokens = request.min_tokens,
          .ignore_eos = request.ignore_eos,
          .stop = std::move(request.stop),
          .choices = request.best_of.value_or(request.n),
          .n = request.n,
          .logprobs = request.logprobs,
          .priority = request.priority,
          .caller = std::move(request.caller),
          .cache_salt = std::move(request.cache_salt),
          .timeline = std::move(request.timeline)};
}

}  // namespace tickwise
