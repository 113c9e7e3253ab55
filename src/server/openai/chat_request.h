#pragma once

#include "server/generation_fields.h"

namespace tickwise::server::openai {

ParsedRequest parse_chat_request(const Fields& body);

// Only the conversation of a chat request.
Chat parse_chat(const Fields& body);

}  // namespace tickwise::server::openai
