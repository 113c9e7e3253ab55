#pragma once

#include <memory>

#include "server/batch_answer.h"
#include "server/fields.h"

// The request and the response of /v1/embeddings.
namespace tickwise::server::openai {

enum class Encoding { Float, Base64 };

struct ParsedEmbeddingRequest {
  EmbeddingRequest request;
  Encoding encoding = Encoding::Float;
};

ParsedEmbeddingRequest parse_embedding_request(const Fields& body, bool allow_token_ids);

std::unique_ptr<BatchWriter> make_embedding_writer(Encoding encoding);

}  // namespace tickwise::server::openai
