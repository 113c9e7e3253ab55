#pragma once

#include "server/fields.h"
#include "tickwise/request.h"

// OpenAI's request bodies as typed requests. This checks types and shapes; the engine checks what it is asked to do.
namespace tickwise::server::openai {

struct ParsedRequest {
  Request request;
  bool stream = false;
  bool include_usage = false;
};

ParsedRequest parse_chat_request(const Fields& body);
ParsedRequest parse_completion_request(const Fields& body);

// Only the conversation of a chat request.
Chat parse_chat(const Fields& body);

}  // namespace tickwise::server::openai
