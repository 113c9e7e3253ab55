#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "server/http/message.h"
#include "telemetry/timeline.h"
#include "tickwise/error.h"
#include "tickwise/result.h"

namespace tickwise::server {

// An Error from whatever was thrown. Anything else than an Error is a fault of ours.
Error as_error(const std::exception& exception);

// How a dialect spells an error: the members of a JSON object. `field` is the request field at fault, and may be empty.
using ErrorFormat = std::string (*)(const http::Refusal& refusal, std::string_view field);

// OpenAI's, which the routes that belong to no dialect use too.
std::string openai_error(const http::Refusal& refusal, std::string_view field);

// With a timeline, each finishes it and gives its receipt beside the error. The second logs a fault of ours.
http::Response error_response(const http::Refusal& refusal, telemetry::Timeline* timeline = nullptr,
                              ErrorFormat format = openai_error);
http::Response error_response(const Error& error, telemetry::Timeline* timeline = nullptr,
                              ErrorFormat format = openai_error);

// The receipt as a further member of a JSON object, with its comma.
std::string stats_field(const Receipt& receipt);

// Likewise, or nothing if no token was dropped.
std::string truncation_field(const Usage& usage);

// OpenAI's clients read X-Request-Id, which repeats the caller's own id if it gave one. Anthropic's read Request-Id.
void add_request_id(http::Response& response, const Receipt& receipt);

// Adds the request's id and Server-Timing to a response that is not streamed.
http::Response with_timing(http::Response response, const Receipt& receipt);

// A JSON string, with its quotes. Bytes that form no character become U+FFFD.
std::string json_string(std::string_view text);

// The same, but null for an empty text.
std::string string_or_null(std::string_view text);

// Adds to a list that commas separate.
void append_item(std::string& list, std::string_view item);

http::Response json_response(std::string body, int status = 200);

}  // namespace tickwise::server
