#pragma once

#include <cstdint>
#include <optional>

#include "planning/question.h"
#include "planning/simulation.h"

namespace tickwise::planning {

enum class Limit { FirstToken, TokenGap, Queue, Throughput };

// For machines that each get an equal, random part of the requests.
struct Prediction {
  std::int64_t machines = 1;
  double rate = 0;  // Requests a second to each.
  Outcome outcome;
  std::optional<Limit> missed;  // Unset where it meets the targets, and could go on doing so.
};

struct Capacity {
  double saturation_rate = 0;  // Requests a second that one machine answers when they all wait for it.
  // Then most of the simulated requests ran together, so more of them might have made larger, cheaper batches.
  bool has_too_few_requests = false;
  Prediction alone;  // No request meets another, which is the best that any number of machines can do.
  // What keeps one machine from carrying more, or else what no number of machines can meet.
  Limit limit = Limit::Throughput;
  // These three are unset where no number of machines would do.
  std::optional<Prediction> most;  // On one machine.
  std::optional<Prediction> fewest;
  std::optional<Prediction> one_fewer;  // Also unset where one machine does.
  std::optional<Prediction> asked;      // For Question::machines.
};

// How many requests are simulated. Refuses a question whose simulations would take many minutes.
int simulated_requests(const Question& question);

Capacity find_capacity(const Machine& machine, const Question& question);

}  // namespace tickwise::planning
