#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "runtime/model_text.h"
#include "tickwise/request.h"

namespace tickwise {

// A request that has been checked and tokenised, with every default filled in. Immutable, and shared by the engine's
// thread and the reader's.
struct PreparedRequest {
  std::string model;
  std::shared_ptr<const ModelText> text;
  Clock::time_point submitted;
  std::optional<Clock::time_point> deadline;

  std::vector<Token> prompt;
  int truncated_tokens = 0;
  bool is_chat = false;

  Sampling sampling;  // With a seed.
  int max_tokens = 0;
  int min_tokens = 0;
  bool ignore_eos = false;
  std::vector<std::string> stop;
  int choices = 1;  // Generated.
  int n = 1;        // Returned.
  std::optional<int> logprobs;

  Priority priority = Priority::Normal;
  Caller caller;
  std::string cache_salt;
  std::shared_ptr<telemetry::Timeline> timeline;  // Never null in a request that is queued.

  bool picks_best() const { return choices > n; }
  bool ends_answer(Token token) const;
  // An estimate of what it holds on the heap while it waits.
  std::uint64_t bytes() const;
};

// Runs on the caller's thread. Every refusal names its field.
PreparedRequest prepare_request(Request request, std::string model, std::shared_ptr<const ModelText> text, int context);

}  // namespace tickwise
