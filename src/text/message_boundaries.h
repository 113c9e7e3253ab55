#pragma once

#include <span>
#include <vector>

#include "text/tokenizer.h"

namespace tickwise {

// Where another chat is likely to part from this one, so that a sequence's state is worth keeping there: the number of
// tokens up to the end of each message, ascending. `rendered` and `tokens` are the chat's.
// It takes one pass. Only a system prompt that shares its turn with the first question is tokenised again.
std::vector<int> find_message_boundaries(const Tokenizer& tokenizer, const Chat& chat, const MarkedText& rendered,
                                         std::span<const Token> tokens);

// Whether a message acts as a system message.
bool is_system(const Message& message);

}  // namespace tickwise
