#pragma once

#include "server/generation_fields.h"

// What OpenAI's request bodies share. This checks types and shapes; the engine checks what it is asked to do.
namespace tickwise::server::openai {

// What chat completions and completions have in common: all but the prompt and the logprobs.
ParsedRequest parse_shared_fields(const Fields& body);

// `format` has the type. A schema is in its member `wrapper`, or with an empty name in `format` itself.
void parse_format(const Fields& format, std::string_view wrapper, Request& request);

}  // namespace tickwise::server::openai
