#pragma once

#include <optional>

#include "server/fields.h"

namespace tickwise::server {

struct ParsedRerankRequest {
  RerankRequest request;
  std::optional<bool> return_documents;
  std::optional<int> max_tokens_per_doc;
};

ParsedRerankRequest parse_rerank_request(const Fields& body);

}  // namespace tickwise::server
