#pragma once

#include "server/route.h"

namespace tickwise::server::openai {

// POST /v1/completions.
Reply completions(const Call& call);

}  // namespace tickwise::server::openai
