#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/generation_answer.h"

namespace tickwise::server::anthropic {

// An ErrorFormat.
std::string anthropic_error(const http::Refusal& refusal, std::string_view field);

// `request` has been addressed.
std::unique_ptr<AnswerWriter> make_message_writer(const Request& request, bool stream);

}  // namespace tickwise::server::anthropic
