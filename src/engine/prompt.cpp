#include "engine/prompt.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/memory.h"
#include "base/units.h"
#include "engine/truncation.h"
#include "telemetry/timeline.h"
#include "text/input_encoding.h"
#include "text/message_boundaries.h"

namespace tickwise {
namespace {

const char* prompt_field(const Prompt& prompt) {
  return std::holds_alternative<Chat>(prompt) ? "messages" : "prompt";
}

[[noreturn]] void refuse_length(const Prompt& prompt, int context, std::string_view count) {
  throw Error(Status::InvalidArgument,
              fmt::format("{}: this model's maximum context length is {} tokens, but the prompt has {} tokens and the "
                          "answer needs at least one more; shorten the prompt, or set `truncate`",
                          prompt_field(prompt), context, count),
              prompt_field(prompt), "context_length_exceeded");
}

struct Encoded {
  TextMemory::Lease lease;  // It also covers tokenising parts of the text afterwards.
  MarkedText text;
  std::vector<Token> tokens;
};

// Refuses a text that must come to more tokens than `context`, without tokenising it.
Encoded encode_within(const ModelText& text, const Prompt& prompt, std::optional<int> context,
                      telemetry::Timeline* timeline = nullptr) {
  const Tokenizer& tokenizer = text.tokenizer();
  if (const auto* tokens = std::get_if<std::vector<Token>>(&prompt)) {
    require_known_tokens(tokenizer, *tokens, "prompt");
    return {.tokens = *tokens};
  }
  const auto* raw = std::get_if<Text>(&prompt);
  if (raw == nullptr && std::get<Chat>(prompt).messages.empty()) refuse_field("messages", "must not be empty");
  if (timeline != nullptr && raw == nullptr) timeline->enter(Phase::Template);
  Encoded encoded{.text = raw ? MarkedText{.text = raw->text} : text.render(std::get<Chat>(prompt))};
  if (timeline != nullptr) timeline->enter(Phase::Tokenize);
  const Infill* infill = has_suffix(prompt) ? &text.infill() : nullptr;
  const std::size_t bytes = encoded.text.text.size() + (infill != nullptr ? raw->suffix->size() : 0);
  const std::size_t least = divide_up(bytes, tokenizer.max_token_bytes());
  if (context && std::cmp_greater(least, *context)) refuse_length(prompt, *context, fmt::format("at least {}", least));
  encoded.lease = lease_for_text(text, bytes, prompt_field(prompt));
  if (infill != nullptr) {
    encoded.tokens = infill->encode(raw->text, *raw->suffix, raw->add_special_tokens);
    return encoded;
  }
  // A template writes its own BOS where the model wants one.
  encoded.tokens = tokenizer.encode(encoded.text, raw != nullptr && raw->add_special_tokens);
  return encoded;
}

}  // namespace

bool has_suffix(const Prompt& prompt) {
  const auto* raw = std::get_if<Text>(&prompt);
  return raw != nullptr && raw->suffix.has_value();
}

void require_known_tokens(const Tokenizer& tokenizer, std::span<const Token> tokens, std::string_view field) {
  for (const Token token : tokens) {
    if (token >= 0 && token < tokenizer.size()) continue;
    refuse_field(field, "token id {} is outside the vocabulary, 0 to {}", token, tokenizer.size() - 1);
  }
}

TextMemory::Lease lease_for_text(const ModelText& text, std::size_t bytes, std::string_view field) {
  if (bytes > text.memory().longest_text()) {
    refuse_field(field, "the text is over the limit of {} that the memory budget leaves for one (--memory)",
                 format_size(text.memory().longest_text()));
  }
  return text.memory().lease(bytes);
}

std::vector<Token> encode_prompt(const ModelText& text, const Prompt& prompt) {
  return encode_within(text, prompt, std::nullopt).tokens;
}

std::vector<Token> encode_input(const ServedModel& model, std::string_view text) {
  const TextMemory::Lease lease = lease_for_text(*model.text, text.size(), "prompt");
  const Tokenizer& tokenizer = model.text->tokenizer();
  return enclose(tokenizer.enclosure(), encode_plain(tokenizer, text, model.purpose.lower_case), SIZE_MAX).tokens;
}

FittedPrompt fit_prompt(const ServedModel& model, const Request& request) {
  const ModelText& text = *model.text;
  const int context = model.info.max_context;
  auto [lease, rendered, tokens] = encode_within(
      text, request.prompt, request.truncate ? std::nullopt : std::optional(context), request.timeline.get());
  if (tokens.empty()) refuse_field(prompt_field(request.prompt), "must not be empty");

  const std::size_t whole = tokens.size();
  const auto* chat = std::get_if<Chat>(&request.prompt);
  if (const Truncation truncation(context, request.max_tokens); request.truncate && !truncation.fits(tokens)) {
    if (chat != nullptr) rendered = text.render(truncation.of_chat(text, *chat));
    if (has_suffix(request.prompt)) {
      tokens = text.infill().shortened(tokens, truncation.limit());
    } else {
      tokens = chat ? text.tokenizer().encode(rendered, false) : truncation.of_tokens(text.tokenizer(), tokens);
    }
  }
  const int for_answer = request.max_tokens == 0 ? 0 : 1;
  if (std::ssize(tokens) + for_answer > context) refuse_length(request.prompt, context, std::to_string(whole));
  FittedPrompt fitted{.dropped = static_cast<int>(whole - tokens.size())};
  if (chat != nullptr && model.info.state_slots > 0) {
    fitted.boundaries = find_message_boundaries(text.tokenizer(), *chat, rendered, tokens);
  }
  if (chat != nullptr) fitted.format = text.answer_format(*chat, rendered);
  fitted.tokens = std::move(tokens);
  return fitted;
}

}  // namespace tickwise
