#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "runtime/model_text.h"
#include "tickwise/request.h"

namespace tickwise {

void require_known_tokens(const Tokenizer& tokenizer, std::span<const Token> tokens, std::string_view field);

// Renders and tokenises, whatever the length. Refuses an id outside the vocabulary.
std::vector<Token> encode_prompt(const ModelText& text, const Prompt& prompt);

struct FittedPrompt {
  std::vector<Token> tokens;
  int dropped = 0;
};

// The request's prompt, which leaves at least one token of the context for the answer.
// One that does not is truncated if the request allows it, and else refused.
FittedPrompt fit_prompt(const ModelText& text, const Request& request, int context);

}  // namespace tickwise
