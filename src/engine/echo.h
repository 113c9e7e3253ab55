#pragma once

#include <span>

#include "compute/thread_pool.h"
#include "engine/channel.h"
#include "engine/prepared_request.h"

// Request::echo: the engine's thread scores the prompt, and the reader spells it.
namespace tickwise {

// How many of a prompt's first tokens the tokenizer has added to its text, such as BOS.
int count_added_tokens(const Tokenizer& tokenizer, const Prompt& prompt, std::span<const Token> tokens);

// An estimate of what a request's echo holds on the heap, until it has been read.
std::uint64_t bytes_of_echo(const PreparedRequest& request);

// Appends the scores of the prompt's next tokens. `logits` is [rows, width], from the position before each.
// Throws Status::Unknown if a row has no usable logit.
void score_prompt(const PreparedRequest& request, std::span<const float> logits, std::size_t width, ThreadPool& pool,
                  PromptScores& scores);

Echo make_echo(const PreparedRequest& request, const PromptScores& scores);

}  // namespace tickwise
