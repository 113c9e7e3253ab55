#pragma once

#include "server/chat_fields.h"
#include "server/generation_fields.h"

namespace tickwise::server::openai {

ParsedRequest parse_chat_request(const Fields& body, Media media = Media::Refuse);

// Only the conversation of a chat request.
Chat parse_chat(const Fields& body, Media media);

}  // namespace tickwise::server::openai
