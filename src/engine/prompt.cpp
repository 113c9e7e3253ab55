#include "engine/prompt.h"

#include <algorithm>

#include "base/error.h"
#include "base/memory.h"
#include "base/units.h"
#include "engine/truncation.h"
#include "telemetry/timeline.h"

namespace tickwise {
namespace {

const char* prompt_field(const Prompt& prompt) {
  return std::holds_alternative<Chat>(prompt) ? "messages" : "prompt";
}

// Tokenises, but gives up on a text that must come to more than `limit` tokens, and returns how many at least.
// `lease` gets the memory for that, which also covers tokenising parts of the text afterwards.
std::variant<std::vector<Token>, std::size_t> encode_within(const ModelText& text, const Prompt& prompt,
                                                            std::size_t limit, TextMemory::Lease& lease,
                                                            telemetry::Timeline* timeline = nullptr) {
  const Tokenizer& tokenizer = text.tokenizer();
  if (const auto* tokens = std::get_if<std::vector<Token>>(&prompt)) {
    require_known_tokens(tokenizer, *tokens, "prompt");
    return *tokens;
  }
  const auto* raw = std::get_if<Text>(&prompt);
  if (raw == nullptr && std::get<Chat>(prompt).messages.empty()) refuse_field("messages", "must not be empty");
  if (timeline != nullptr && raw == nullptr) timeline->enter(Phase::Template);
  const MarkedText marked = raw ? MarkedText{.text = raw->text} : text.render(std::get<Chat>(prompt));
  if (timeline != nullptr) timeline->enter(Phase::Tokenize);
  const std::size_t least = divide_up(marked.text.size(), tokenizer.max_token_bytes());
  if (least > limit) return least;
  if (marked.text.size() > text.memory().longest_text()) {
    refuse_field(prompt_field(prompt),
                 "the text is over the limit of {} that the memory budget leaves for one (--memory)",
                 format_size(text.memory().longest_text()));
  }
  lease = text.memory().lease(marked.text.size());
  // A template writes its own BOS where the model wants one.
  return tokenizer.encode(marked, raw != nullptr && raw->add_special_tokens);
}

[[noreturn]] void refuse_length(const Prompt& prompt, int context, std::string_view count) {
  throw Error(Status::InvalidArgument,
              fmt::format("{}: this model's maximum context length is {} tokens, but the prompt has {} tokens and the "
                          "answer needs at least one more; shorten the prompt, or set `truncate`",
                          prompt_field(prompt), context, count),
              prompt_field(prompt), "context_length_exceeded");
}

}  // namespace

void require_known_tokens(const Tokenizer& tokenizer, std::span<const Token> tokens, std::string_view field) {
  for (const Token token : tokens) {
    if (token >= 0 && token < tokenizer.size()) continue;
    refuse_field(field, "token id {} is outside the vocabulary, 0 to {}", token, tokenizer.size() - 1);
  }
}

std::vector<Token> encode_prompt(const ModelText& text, const Prompt& prompt) {
  TextMemory::Lease lease;
  return std::get<std::vector<Token>>(encode_within(text, prompt, SIZE_MAX, lease));
}

FittedPrompt fit_prompt(const ModelText& text, const Request& request, int context) {
  TextMemory::Lease lease;
  auto encoded =
      encode_within(text, request.prompt, request.truncate ? SIZE_MAX : context, lease, request.timeline.get());
  if (const auto* least = std::get_if<std::size_t>(&encoded)) {
    refuse_length(request.prompt, context, fmt::format("at least {}", *least));
  }
  std::vector<Token> tokens = std::get<std::vector<Token>>(std::move(encoded));
  if (tokens.empty()) refuse_field(prompt_field(request.prompt), "must not be empty");

  const std::size_t whole = tokens.size();
  if (const Truncation truncation(context, request.max_tokens); request.truncate && !truncation.fits(tokens)) {
    const auto* chat = std::get_if<Chat>(&request.prompt);
    tokens = chat ? truncation.of_chat(text, *chat) : truncation.of_tokens(text.tokenizer(), tokens);
  }
  if (std::ssize(tokens) >= context) refuse_length(request.prompt, context, std::to_string(whole));
  const int dropped = static_cast<int>(whole - tokens.size());
  return {std::move(tokens), dropped};
}

}  // namespace tickwise
