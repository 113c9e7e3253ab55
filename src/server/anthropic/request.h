#pragma once

#include "server/chat_fields.h"
#include "server/generation_fields.h"

// Anthropic's request bodies as typed requests.
namespace tickwise::server::anthropic {

ParsedRequest parse_messages_request(const Fields& body, Media media);

// Only its conversation.
Chat parse_chat(const Fields& body, Media media);

}  // namespace tickwise::server::anthropic
