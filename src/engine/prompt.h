#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "runtime/served_model.h"
#include "tickwise/request.h"

namespace tickwise {

bool has_suffix(const Prompt& prompt);

void require_known_tokens(const Tokenizer& tokenizer, std::span<const Token> tokens, std::string_view field);

// Waits for the memory to tokenise so many bytes of text. Refuses more than there can ever be.
TextMemory::Lease lease_for_text(const ModelText& text, std::size_t bytes, std::string_view field);

// Renders and tokenises, whatever the length. Refuses an id outside the vocabulary.
std::vector<Token> encode_prompt(const ModelText& text, const Prompt& prompt);

// The tokens that a model which does not generate reads for a text, whatever the length.
std::vector<Token> encode_input(const ServedModel& model, std::string_view text);

struct FittedPrompt {
  std::vector<Token> tokens;
  int dropped = 0;
  std::vector<int> boundaries;  // Of a chat's messages, for a model with state slots.
  AnswerFormat format;
};

// The request's prompt, which leaves at least one token of the context for the answer, if it wants one.
// One that does not is truncated if the request allows it, and else refused.
FittedPrompt fit_prompt(const ServedModel& model, const Request& request);

}  // namespace tickwise
