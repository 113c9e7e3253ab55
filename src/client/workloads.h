#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "client/completion.h"
#include "client/figures.h"
#include "client/roofline.h"
#include "client/traffic.h"

namespace tickwise::client {

// A request is good if it meets both targets.
struct PoissonOptions {
  Traffic traffic;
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
  std::optional<Lengths> lengths;  // Unset where its requests are of several kinds.

  Figures run(const Load& load) const;
};

// The last is "poisson".
std::span<const Workload> all_workloads();

// One short answer, which is not timed.
void warm_up(const Load& load, int prompt_tokens);

// `start`, and then `count` random ids.
std::vector<Token> fresh_tokens(const Load& load, int count, std::vector<Token> start = {});

}  // namespace tickwise::client
