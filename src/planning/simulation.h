#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <span>

#include "client/traffic.h"
#include "planning/machine.h"

namespace tickwise::planning {

// Seconds. All 0 where there was nothing to time.
struct Spread {
  double mean = 0;
  double p50 = 0;
  double p95 = 0;
  double p99 = 0;
};

struct StepKind {
  bool has_prompt = false;
  int most_tokens = 0;                                // A power of two. Its steps have more than half as many.
  auto operator<=>(const StepKind&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

struct StepTotals {
  std::int64_t steps = 0;
  std::int64_t tokens = 0;
  double seconds = 0;
};

// What one machine's clients would see.
struct Outcome {
  double seconds = 0;  // From time 0 to the end of the last answer.
  double busy_seconds = 0;
  int answered = 0;
  int refused = 0;  // For a full queue.
  int preemptions = 0;
  int largest_batch = 0;  // In requests.
  std::int64_t output_tokens = 0;
  std::int64_t cached_tokens = 0;
  Spread first_token;
  Spread token_gap;  // Between the steps that give one answer tokens.
  Spread whole_answer;
  std::map<StepKind, StepTotals> steps;
};

// How speculation fares, which depends on text that a simulation does not have.
struct Guessing {
  double acceptance = 0;  // As in Question.
  std::uint32_t seed = 0;
};

// Runs the real scheduler in simulated time, on a machine that has just started. The requests are in order of time.
// The scheduler learns the machine's costs as it would in a server: from the steps that it has planned.
Outcome simulate(const Machine& machine, std::span<const client::TimedRequest> requests, const Guessing& guessing = {});

}  // namespace tickwise::planning
