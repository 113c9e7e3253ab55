#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tickwise/error.h"
#include "tickwise/receipt.h"
#include "tickwise/request.h"

namespace tickwise {

enum class FinishReason { Stop, Length, Cancelled, Error, ToolCalls };

// "stop", "length", "cancelled", "error" or "tool_calls".
std::string_view name_of(FinishReason reason);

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

// The prompt as the model read it.
struct Echo {
  std::string text;
  std::vector<Logprob> tokens;  // Only their ids and bytes are set.
  // One for each token but the first, which nothing predicts, when the request asked.
  std::vector<TokenLogprobs> logprobs;
};

// The next piece of a tool call. The calls of a choice follow one another and are numbered from 0.
struct ToolCallDelta {
  int index = 0;
  std::string id;  // This and the name are whole in a call's first piece, and empty in the others.
  std::string name;
  std::string arguments;  // Joined, those of a call that is not cut short are a JSON object, at least "{}".
};

// The next piece of one choice. A choice's last delta has its finish reason.
// In the model's output, its reasoning came before its text, and its text before its tool calls.
struct Delta {
  int choice = 0;
  std::string text;  // Valid UTF-8. Empty while a character or a possible stop string is incomplete.
  std::vector<Token> tokens;
  std::vector<TokenLogprobs> logprobs;  // One per token, when the request asked.
  std::optional<FinishReason> finish_reason;
  std::string reasoning;  // Valid UTF-8.
  std::vector<ToolCallDelta> tool_calls;
  std::optional<std::string> stop_string;  // With the finish reason, if one of the request's ended the choice.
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
  int reasoning_tokens = 0;   // The part of completion_tokens that went to thinking, its markers included.
};

// The last event of every request, exactly once, whatever happened to it.
struct Final {
  Usage usage;
  std::optional<Error> error;  // Set when the request was cancelled, timed out or failed.
  Receipt receipt;             // Its clock stops when this event is read.
};

// Before its Final, a Request yields Deltas, after an Echo if it asked for one. The other kinds yield their whole
// answer, or nothing if they fail.
using Event = std::variant<Delta, Echo, Embeddings, Ranking, Final>;

}  // namespace tickwise
