#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "server/http/message.h"
#include "tickwise/error.h"

namespace tickwise::server {

// An Error from whatever was thrown. Anything else than an Error is a fault of ours.
Error as_error(const std::exception& exception);

// `field` is the request field at fault, and may be empty.
http::Response error_response(const http::Refusal& refusal, std::string_view field = {});

// Also logs the error if it is our fault.
http::Response error_response(const Error& error);

// A JSON string, with its quotes. Bytes that form no character become U+FFFD.
std::string json_string(std::string_view text);

http::Response json_response(std::string body, int status = 200);

}  // namespace tickwise::server
