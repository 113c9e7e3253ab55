#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tickwise/engine.h"

namespace tickwise {

// A request's events, joined. If `error` is set, the choices have what was generated until then.
struct Result : Final {
  struct Choice {
    std::string text;
    std::string reasoning;
    std::vector<ToolCall> tool_calls;
    std::vector<Token> tokens;
    std::vector<TokenLogprobs> logprobs;
    FinishReason finish_reason = FinishReason::Stop;
    std::optional<std::string> stop_string;
  };

  std::vector<Choice> choices;  // Of a Request: at least one.
  std::optional<Echo> echo;
  Embeddings embeddings;  // Of an EmbeddingRequest.
  Ranking ranking;        // Of a RerankRequest.
};

// Waits for the events that have not been read. Throws Error if the Final has been.
Result collect(Generation& generation);

}  // namespace tickwise
