#pragma once

#include "server/generation_fields.h"

namespace tickwise::server::openai {

ParsedRequest parse_completion_request(const Fields& body);

}  // namespace tickwise::server::openai
