#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tickwise/error.h"
#include "tickwise/receipt.h"
#include "tickwise/request.h"

namespace tickwise {

enum class FinishReason { Stop, Length, Cancelled, Error };

// Taken from the raw logits, before bias, penalties and temperature.
struct Logprob {
  Token token = 0;
  std::string bytes;  // Not always a whole UTF-8 character.
  float logprob = 0;
};

struct TokenLogprobs {
  Logprob chosen;
  std::vector<Logprob> top;  // Most likely first.
};

// The next piece of one choice. A choice's last delta has its finish reason.
struct Delta {
  int choice = 0;
  std::string text;  // Valid UTF-8. Empty while a character or a possible stop string is incomplete.
  std::vector<Token> tokens;
  std::vector<TokenLogprobs> logprobs;  // One per token, when the request asked.
  std::optional<FinishReason> finish_reason;
};

// The whole answer to an EmbeddingRequest.
struct Embeddings {
  Pooling pooling = Pooling::Mean;
  bool normalized = false;
  int dimensions = 0;
  // One for each input, in order: `dimensions` values, or with Pooling::None that many for each token.
  std::vector<std::vector<float>> vectors;
};

struct RankedDocument {
  int index = 0;    // Into RerankRequest::documents.
  float score = 0;  // From 0 to 1: the sigmoid of the logit.
  float logit = 0;
};

// The whole answer to a RerankRequest.
struct Ranking {
  std::vector<RankedDocument> documents;  // The most relevant first. Ties go to the lower index.
};

struct Usage {
  int prompt_tokens = 0;      // Over all inputs or documents.
  int cached_tokens = 0;      // The part of prompt_tokens that was not computed for this request.
  int completion_tokens = 0;  // Over all choices, end tokens included.
  int truncated_tokens = 0;   // Dropped by `truncate`, and not part of prompt_tokens.
};

// The last event of every request, exactly once, whatever happened to it.
struct Final {
  Usage usage;
  std::optional<Error> error;  // Set when the request was cancelled, timed out or failed.
  Receipt receipt;             // Its clock stops when this event is read.
};

// Before its Final, a Request yields Deltas. The other kinds yield their whole answer, or nothing if they fail.
using Event = std::variant<Delta, Embeddings, Ranking, Final>;

}  // namespace tickwise
