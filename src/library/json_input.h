#pragma once

#include <string_view>

#include "tickwise/options.h"
#include "tickwise/request.h"

// The JSON that the C API takes. Requests are read by the server's own parsers, so the two cannot drift apart.
namespace tickwise::library {

EngineOptions read_engine_options(std::string_view model, std::string_view text);

Request read_completion(std::string_view text);
Request read_chat(std::string_view text);
EmbeddingRequest read_embedding(std::string_view text);
RerankRequest read_rerank(std::string_view text);

}  // namespace tickwise::library
