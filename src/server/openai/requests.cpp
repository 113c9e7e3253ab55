#include "server/openai/requests.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <span>

#include "base/error.h"
#include "server/common_fields.h"

namespace tickwise::server::openai {
namespace {

constexpr int kDefaultCompletionTokens = 16;  // OpenAI's, for /v1/completions only.

constexpr auto kUnsupportedInPrompt = std::to_array<Unsupported>({
    {"tools", {"[]"}},
    {"tool_choice", {R"("none")", R"("auto")"}},
    {"functions", {"[]"}},
    {"function_call", {R"("none")", R"("auto")"}},
    {"reasoning_effort", {R"("none")"}},
    // From other servers' extensions of the dialect.
    {"chat_template"},
    {"chat_template_kwargs", {"{}"}},
    {"continue_final_message", {"false"}},
    {"documents", {"[]"}},
});

constexpr auto kUnsupportedInGeneration = std::to_array<Unsupported>({
    {"audio"},
    {"echo", {"false"}},
    {"modalities", {R"(["text"])", "[]"}},
    {"moderation"},
    {"suffix", {R"("")"}},
    {"verbosity", {R"("medium")"}},
    {"web_search_options"},
    // From other servers' extensions of the dialect.
    {"allowed_token_ids"},
    {"bad_words", {"[]"}},
    {"dry_multiplier", {"0"}},
    {"grammar", {R"("")"}},
    {"guided_choice"},
    {"guided_grammar"},
    {"guided_json"},
    {"guided_regex"},
    {"include_stop_str_in_output", {"false"}},
    {"json_schema"},
    {"lora", {"[]"}},
    {"mirostat", {"0"}},
    {"n_predict", {"-1"}},
    {"prompt_logprobs"},
    {"repeat_penalty", {"1"}},
    {"skip_special_tokens", {"true"}},
    {"stop_token_ids", {"[]"}},
    {"structured_outputs"},
    {"truncate_prompt_tokens"},
    {"use_beam_search", {"false"}},
    {"xtc_probability", {"0"}},
});

constexpr auto kUnsupportedInMessage = std::to_array<Unsupported>({
    {"audio"},
    {"function_call"},
    {"tool_calls", {"[]"}},
});

std::string parse_content(const json::value& content, const std::string& path) {
  if (content.is_string()) return std::string(content.get_string());
  if (!content.is_array()) refuse_field(path, "expected a string or an array of parts");
  std::string text;
  std::size_t index = 0;
  for (const json::value& item : content.get_array()) {
    const Fields part(item, fmt::format("{}[{}]", path, index));
    const std::string_view type = as_string(part.require("type"), part.path_of("type"));
    if (type != "text" && type != "refusal") {
      refuse_unsupported(part.path_of("type"), fmt::format("content of type {}", quote(type)));
    }
    if (index++ > 0) text += '\n';
    text += as_string(part.require(type), part.path_of(type));
  }
  return text;
}

Message parse_message(const Fields& fields) {
  constexpr std::array<std::string_view, 5> kRoles{"system", "developer", "user", "assistant", "tool"};
  Message message;
  message.role = as_string(fields.require("role"), fields.path_of("role"));
  if (std::ranges::find(kRoles, message.role) == kRoles.end()) {
    refuse_field(fields.path_of("role"), "must be system, developer, user, assistant or tool, not {}",
                 quote(message.role));
  }
  refuse_any_of(kUnsupportedInMessage, fields);
  message.name = fields.string("name").value_or("");
  if (message.role == "assistant" && fields.find("content") == nullptr) {
    message.content = fields.string("refusal").value_or("");
  } else {
    message.content = parse_content(fields.require("content"), fields.path_of("content"));
  }
  return message;
}

Prompt parse_prompt(const Fields& body) {
  const json::value* prompt = &body.require("prompt");
  // Several clients wrap their one prompt in a batch.
  if (const json::array* batch = prompt->if_array();
      batch != nullptr && !batch->empty() && (batch->front().is_string() || batch->front().is_array())) {
    if (batch->size() > 1) refuse_unsupported("prompt", "a batch of prompts");
    prompt = &batch->front();
  }
  if (prompt->is_array()) return as_tokens(*prompt, "prompt");
  if (!prompt->is_string()) refuse_field("prompt", "expected a string or an array of token ids");
  return Text{std::string(prompt->get_string()), body.boolean("add_special_tokens").value_or(true)};
}

std::map<Token, float> parse_logit_bias(const json::value& value) {
  std::map<Token, float> bias;
  for (const auto& entry : as_object(value, "logit_bias")) {
    const std::string_view key = entry.key();
    Token token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size() || token < 0) {
      refuse_field("logit_bias", "the key {} is not a token id", quote(key));
    }
    bias[token] = as_number(entry.value(), "logit_bias");
  }
  return bias;
}

std::uint64_t parse_seed(const json::value& value) {
  json::error_code error;
  if (value.is_uint64()) return value.get_uint64();
  if (value.is_int64()) return value.get_int64();
  const auto seed = value.to_number<double>(error);
  if (error || !(std::abs(seed) < 0x1p63) || seed != std::floor(seed)) {
    refuse_field("seed", "expected an integer of at most 64 bits");
  }
  return static_cast<std::int64_t>(seed);
}

Sampling parse_sampling(const Fields& body) {
  Sampling sampling{.temperature = body.number("temperature"),
                    .top_k = body.integer("top_k"),
                    .top_p = body.number("top_p"),
                    .min_p = body.number("min_p"),
                    .typical_p = body.number("typical_p"),
                    .repetition_penalty = body.number("repetition_penalty"),
                    .presence_penalty = body.number("presence_penalty"),
                    .frequency_penalty = body.number("frequency_penalty")};
  if (const json::value* bias = body.find("logit_bias")) sampling.logit_bias = parse_logit_bias(*bias);
  if (const json::value* seed = body.find("seed")) sampling.seed = parse_seed(*seed);
  return sampling;
}

std::vector<std::string> parse_stop(const json::value& value) {
  if (!value.is_string() && !value.is_array()) refuse_field("stop", "expected a string or an array of strings");
  std::vector<std::string> stop;
  for (const json::value& item : value.is_array() ? std::span(value.get_array()) : std::span(&value, 1)) {
    const std::string_view text = as_string(item, "stop");
    if (!text.empty()) stop.emplace_back(text);
    if (stop.size() > kMaxStopStrings) refuse_field("stop", "holds more than the limit of {} strings", kMaxStopStrings);
  }
  return stop;
}

ParsedRequest parse_shared_fields(const Fields& body, Prompt prompt) {
  refuse_any_of(kUnsupportedInGeneration, body);
  if (const auto format = body.object("response_format")) {
    const std::string_view type = as_string(format->require("type"), format->path_of("type"));
    if (type != "text") refuse_unsupported("response_format", fmt::format("the type {}", quote(type)));
  }

  ParsedRequest parsed;
  Request& request = parsed.request;
  parse_common_fields(body, request);
  request.prompt = std::move(prompt);
  request.sampling = parse_sampling(body);
  request.max_tokens = body.integer("max_tokens", 1);
  if (const auto most = body.integer("max_completion_tokens", 1)) request.max_tokens = most;
  request.min_tokens = body.integer("min_tokens", 0).value_or(0);
  request.ignore_eos = body.boolean("ignore_eos").value_or(false);
  if (const json::value* stop = body.find("stop")) request.stop = parse_stop(*stop);
  request.n = body.integer("n", 1, kMaxChoices).value_or(1);
  request.best_of = body.integer("best_of", request.n, kMaxChoices);

  parsed.stream = body.boolean("stream").value_or(false);
  if (const auto options = body.object("stream_options")) {
    parsed.include_usage = options->boolean("include_usage").value_or(false);
  }
  if (request.best_of == request.n) request.best_of.reset();
  if (parsed.stream && request.best_of)
    refuse_field("best_of", "cannot be streamed: the best is known only at the end");
  return parsed;
}

}  // namespace

Chat parse_chat(const Fields& body) {
  refuse_any_of(kUnsupportedInPrompt, body);
  Chat chat;
  for (const json::value& item : as_array(body.require("messages"), "messages")) {
    chat.messages.push_back(parse_message(Fields(item, fmt::format("messages[{}]", chat.messages.size()))));
  }
  if (chat.messages.empty()) refuse_field("messages", "must hold at least one message");
  chat.add_generation_prompt = body.boolean("add_generation_prompt").value_or(true);
  return chat;
}

ParsedRequest parse_chat_request(const Fields& body) {
  ParsedRequest parsed = parse_shared_fields(body, parse_chat(body));
  const int alternatives = body.integer("top_logprobs", 0, kMaxTopLogprobs).value_or(0);
  if (body.boolean("logprobs").value_or(false)) {
    parsed.request.logprobs = alternatives;
  } else if (alternatives > 0) {
    refuse_field("top_logprobs", "needs logprobs to be true");
  }
  return parsed;
}

ParsedRequest parse_completion_request(const Fields& body) {
  refuse_any_of(kUnsupportedInPrompt, body);
  ParsedRequest parsed = parse_shared_fields(body, parse_prompt(body));
  Request& request = parsed.request;
  request.logprobs = body.integer("logprobs", 0, kMaxTopLogprobs);
  if (!request.max_tokens) request.max_tokens = std::max(kDefaultCompletionTokens, request.min_tokens);
  return parsed;
}

}  // namespace tickwise::server::openai
