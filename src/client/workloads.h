#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "client/completion.h"
#include "client/figures.h"
#include "client/roofline.h"

namespace tickwise::client {

// Requests that arrive at random, whether or not the server keeps up. One is good if it meets both targets.
struct PoissonOptions {
  double rate = 0.5;  // Requests a second.
  int requests = 20;
  double first_token_ms = 2000;
  double token_ms = 200;  // The mean time of the tokens after the first.
};

struct Load {
  Target target;
  int vocabulary = 30000;  // Prompts are random ids below this, new each time so that no cache has seen them.
  PoissonOptions poisson;
  std::optional<Roofline> roofline;  // Gives the figures their limits.
};

// Each sends a fixed number of requests, and returns one round's figures once all have ended.
struct Workload {
  std::string_view name;
  Figures (*measure)(const Load& load);

  Figures run(const Load& load) const;
};

// The last is "poisson".
std::span<const Workload> all_workloads();

// One short answer, which is not timed.
void warm_up(const Load& load, int prompt_tokens);

// Seconds from the start, in order. They are the same in every run, so that runs can be compared.
std::vector<double> poisson_arrivals(const PoissonOptions& options);

}  // namespace tickwise::client
