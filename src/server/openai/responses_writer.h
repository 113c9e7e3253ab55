#pragma once

#include <memory>
#include <string_view>

#include "server/generation_answer.h"
#include "server/openai/responses_request.h"

namespace tickwise::server::openai {

std::unique_ptr<AnswerWriter> make_responses_writer(ResponseShape shape, std::string_view id, std::string_view model);

}  // namespace tickwise::server::openai
