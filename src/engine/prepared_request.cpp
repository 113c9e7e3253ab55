#include "engine/prepared_request.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/ids.h"
#include "engine/echo.h"
#include "engine/prompt.h"
#include "grammar/guide.h"
#include "sampling/settings.h"
#include "telemetry/timeline.h"

namespace tickwise {
namespace {

constexpr std::size_t kMaxCacheSaltBytes = 1024;

void require_range(std::string_view field, int value, int least, int most) {
  if (value < least || value > most) refuse_field(field, "must be between {} and {}, not {}", least, most, value);
}

void check_limits(const Request& request) {
  if (request.max_tokens && *request.max_tokens < (request.echo ? 0 : 1)) {
    refuse_field("max_tokens", "must be at least 1, or 0 with echo, not {}", *request.max_tokens);
  }
  if (request.echo && has_suffix(request.prompt)) refuse_field("echo", "cannot be combined with a suffix");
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
}

void require_task(Task task, const ModelInfo& model) {
  constexpr std::array<std::string_view, 3> kWork = {"generate text", "make embeddings", "rerank documents"};
  if (task == model.task) return;
  throw Error(Status::InvalidArgument,
              fmt::format("model: {} is served to {}, so it cannot {}", quote(model.name),
                          kWork.at(static_cast<std::size_t>(model.task)), kWork.at(static_cast<std::size_t>(task))),
              "model", "wrong_model_type");
}

void check_common_limits(const BatchRequest& request) {
  if (request.cache_salt.size() > kMaxCacheSaltBytes) {
    refuse_field("cache_salt", "may have at most {} bytes, not {}", kMaxCacheSaltBytes, request.cache_salt.size());
  }
  if (request.timeout && !(request.timeout->count() > 0)) {
    refuse_field("timeout", "must be above 0 seconds, not {}", request.timeout->count());
  }
}

std::optional<Clock::time_point> deadline_of(const BatchRequest& request, Clock::time_point submitted) {
  // Anything longer means no limit, and might overflow the clock.
  if (!request.timeout || *request.timeout > std::chrono::years(1)) return std::nullopt;
  return submitted + std::chrono::duration_cast<Clock::duration>(*request.timeout);
}

std::vector<Token> thinking_closer_of(const AnswerFormat& format, const Tokenizer& tokenizer) {
  std::vector<Token> tokens = grammar::tokens_spelling(tokenizer, format.thinking_closer);
  std::size_t bytes = 0;
  for (const Token token : tokens) bytes += tokenizer.bytes(token).size();
  return bytes == format.thinking_closer.size() ? tokens : tokenizer.encode({.text = format.thinking_closer}, false);
}

void add_grammar(PreparedRequest& prepared, const Request& request, grammar::Compiler& compiler) {
  if (prepared.timeline) prepared.timeline->enter(Phase::Grammar);
  grammar::Source source{request.constraint, prepared.format};
  if (const auto* chat = std::get_if<Chat>(&request.prompt)) {
    for (const Tool& tool : chat->tools) source.strict.push_back(tool.strict == true);
  }
  const auto [compiled, is_new] = compiler.compile(source);
  prepared.grammar = compiled;
  prepared.grammar_field = source.field();
  prepared.grammar_bytes = is_new ? compiled->bytes : 0;
}

}  // namespace

std::uint64_t PreparedBatch::bytes_of_input(std::size_t length) const {
  constexpr std::uint64_t kPerInput = 512;
  const std::uint64_t rows = pooling == Pooling::None ? length : 1;
  // The scheduler has a copy of the tokens.
  return kPerInput + 2 * length * sizeof(Token) + rows * dimensions * sizeof(float);
}

std::string PreparedBatch::name_of_input(std::size_t index) const {
  return fmt::format("{}[{}]", field(), index);
}

std::span<const Token> PreparedRequest::end_tokens() const {
  return fills_middle ? text->infill().end_tokens() : text->tokenizer().end_tokens();
}

bool PreparedRequest::ends_answer(Token token) const {
  const std::span<const Token> ends = end_tokens();
  return !ignore_eos && std::ranges::find(ends, token) != ends.end();
}

std::uint64_t PreparedRequest::bytes() const {
  constexpr std::uint64_t kPerChoice = 2048;
  constexpr std::uint64_t kPerBias = 64;
  constexpr std::uint64_t kPerStopByte = 12;  // The engine and the reader each have a matcher.
  std::uint64_t per_choice = kPerChoice + prompt.size() * sizeof(Token) + sampling.logit_bias.size() * kPerBias;
  for (const std::string& string : stop) per_choice += string.size() * kPerStopByte;
  std::uint64_t total = (choices + 1) * per_choice + bytes_of_echo(*this) + format.bytes();
  total += grammar_bytes;
  if (!batch) return total;
  total += batch->document_bytes;
  for (const PreparedBatch::Input& input : batch->inputs) total += batch->bytes_of_input(input.tokens.size());
  return total;
}

PreparedRequest begin_preparing(BatchRequest request, Task task, const ServedModel& model) {
  const Clock::time_point submitted = Clock::now();
  require_task(task, model.info);
  check_common_limits(request);
  return {.model = model.info.name,
          .text = model.text,
          .submitted = submitted,
          .deadline = deadline_of(request, submitted),
          .priority = request.priority,
          .caller = std::move(request.caller),
          .cache_salt = std::move(request.cache_salt),
          .timeline = std::move(request.timeline)};
}

PreparedRequest prepare_request(Request request, const ServedModel& model) {
  PreparedRequest prepared = begin_preparing({.priority = request.priority,
                                              .timeout = request.timeout,
                                              .caller = std::move(request.caller),
                                              .cache_salt = std::move(request.cache_salt),
                                              .timeline = request.timeline},
                                             Task::Generate, model);
  check_limits(request);
  validate_sampling(request.sampling, model.text->tokenizer().size());
  prepared.sampling = with_defaults(std::move(request.sampling), model.text->sampling_defaults());
  if (!prepared.sampling.seed) prepared.sampling.seed = random_bits();

  FittedPrompt prompt = fit_prompt(model, request);
  prepared.prompt = std::move(prompt.tokens);
  prepared.boundaries = std::move(prompt.boundaries);
  prepared.format = std::move(prompt.format);
  prepared.format.constrained = request.constraint.has_value();
  if (prepared.format.thinking_budget)
    prepared.thinking_closer = thinking_closer_of(prepared.format, model.text->tokenizer());
  if (request.constraint || !prepared.format.tools.empty()) add_grammar(prepared, request, *model.grammars);
  prepared.truncated_tokens = prompt.dropped;
  prepared.added_tokens = count_added_tokens(model.text->tokenizer(), request.prompt, prepared.prompt);
  prepared.fills_middle = has_suffix(request.prompt);
  prepared.is_chat = std::holds_alternative<Chat>(request.prompt);

  const int room = model.info.max_context - prepared.prompt_tokens();
  prepared.max_tokens = std::min(request.max_tokens.value_or(room), room);
  prepared.min_tokens = request.min_tokens;
  prepared.ignore_eos = request.ignore_eos;
  prepared.stop = std::move(request.stop);
  std::erase(prepared.stop, "");
  prepared.choices = prepared.max_tokens == 0 ? 1 : request.best_of.value_or(request.n);
  prepared.n = request.n;
  prepared.logprobs = request.logprobs;
  prepared.echo = request.echo;
  if (prepared.timeline) {
    prepared.timeline->set_input_tokens(prepared.prompt_tokens());
    prepared.timeline->set_sampling(request.max_tokens, prepared.sampling);
  }
  return prepared;
}

}  // namespace tickwise
