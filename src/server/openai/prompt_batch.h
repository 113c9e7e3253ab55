#pragma once

#include <memory>
#include <vector>

#include "tickwise/engine.h"

namespace tickwise::server::openai {

// The generations of one request's prompts, as one. Choice c of prompt p becomes choice p * choices_each + c, the Final
// adds up their usage, and the first error ends them all. An Echo becomes the first Deltas of each choice. There the
// first token has a logprob that means nothing, and the text lacks what the tokenizer put before the prompt.
// The last part's Final is read last, so that its receipt covers the whole request.
std::unique_ptr<Generation> join_prompts(std::vector<std::unique_ptr<Generation>> parts, int choices_each,
                                         bool with_logprobs);

}  // namespace tickwise::server::openai
