#pragma once

#include "server/openai/writers.h"

namespace tickwise::server::openai {

std::unique_ptr<AnswerWriter> make_chat_writer(const AnswerShape& shape, std::string_view id, std::string_view model);

}  // namespace tickwise::server::openai
