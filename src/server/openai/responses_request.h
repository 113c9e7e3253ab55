#pragma once

#include <map>
#include <string>

#include "server/chat_fields.h"
#include "tickwise/request.h"

namespace tickwise::server::openai {

// A tool as the client knows it.
struct DeclaredTool {
  std::string space;  // Its namespace. May be empty.
  std::string name;
  bool custom = false;  // It takes free text. To the model it is a function whose one parameter is kCustomInput.
};

inline constexpr std::string_view kCustomInput = "input";

struct ResponseShape {
  bool stream = false;
  std::string settings;                       // The members with which a response repeats its request, as JSON.
  std::map<std::string, DeclaredTool> tools;  // By the name that the model knows.
};

struct ParsedResponsesRequest {
  Request request;
  ResponseShape shape;
};

ParsedResponsesRequest parse_responses_request(const Fields& body, Media media);

}  // namespace tickwise::server::openai
