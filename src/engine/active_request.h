#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "engine/channel.h"
#include "engine/choice.h"
#include "engine/pooled_input.h"
#include "engine/prepared_request.h"
#include "scheduler/scheduler.h"
#include "telemetry/step_record.h"

namespace tickwise {

// A request as it is handed to the engine's thread.
struct Arrival {
  ModelId model = 0;
  std::shared_ptr<const PreparedRequest> request;
  std::shared_ptr<Channel> channel;
};

// A request in flight, on the engine's thread.
struct ActiveRequest : Arrival {
  const RequestReport* report = nullptr;         // The scheduler's, until the request ends.
  std::vector<std::unique_ptr<Choice>> choices;  // Each lives from its first token to its last.
  std::vector<PooledInput> inputs;               // In their place, for a batch.
  int unfinished = 0;
  int generated = 0;
  bool paused = false;
  PromptScores scores;  // Until they are echoed.
  bool echoed = false;
  std::vector<OutputToken> unsent;
  std::optional<Error> error;       // Ends it after the commit.
  telemetry::TokenCounts in_batch;  // Its part of the batch that is being recorded.
};

using ActiveRequests = std::map<RequestId, ActiveRequest>;

}  // namespace tickwise
