#pragma once

#include <vector>

#include "server/generation_fields.h"

namespace tickwise::server::openai {

inline constexpr std::size_t kMaxPrompts = 256;
inline constexpr std::size_t kMaxChoicesOfBatch = 1024;  // Generated, over all its prompts.

// `request` is to be submitted once with each of the prompts.
struct CompletionRequest : ParsedRequest {
  std::vector<Prompt> prompts;
};

CompletionRequest parse_completion_request(const Fields& body);

}  // namespace tickwise::server::openai
