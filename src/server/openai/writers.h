#pragma once

#include <memory>
#include <string_view>

#include "server/generation_answer.h"

namespace tickwise::server::openai {

enum class Endpoint { Chat, Completion };

struct AnswerShape {
  Endpoint endpoint = Endpoint::Chat;
  int choices = 1;
  bool logprobs = false;
  bool stream = false;
  bool include_usage = false;
};

std::unique_ptr<AnswerWriter> make_writer(const AnswerShape& shape, std::string_view id, std::string_view model);

}  // namespace tickwise::server::openai
