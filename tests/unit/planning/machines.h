#pragma once

#include <cmath>

#include "planning/machine.h"

namespace tickwise::planning {

// A batch takes `floor` seconds and `per_token` more for each token, and the scheduler knows that from the start.
inline Machine linear_machine(double floor, double per_token) {
  Machine machine;
  machine.costs.batch = [=](const StepShape& shape) { return floor + per_token * shape.tokens; };
  ExecutorSpec& executor = machine.model.target;
  executor = {.pages = 256, .max_tokens = 256, .max_logit_rows = 32, .page_bytes = 4096};
  executor.cost = {.weight_bytes = static_cast<std::int64_t>(floor * 35e9),
                   .operations_per_token = static_cast<std::int64_t>(per_token * 1100e9)};
  for (const int tokens : {1, 4, 8, 16, 32, 256}) {
    StepShape shape;
    shape.add_segment(0, tokens, tokens <= 16 ? tokens : 1);
    executor.warm_up.push_back({shape, machine.costs.batch(shape)});
  }
  return machine;
}

// An M/D/1 queue: a batch holds one of these requests, which needs one batch.
inline constexpr double kService = 0.01;
inline constexpr int kOneBatchPrompt = 4;

inline Machine one_at_a_time() {
  Machine machine = linear_machine(kService, 0);
  machine.model.target.max_tokens = kOneBatchPrompt;
  machine.scheduling.cache_mode = CacheMode::Off;
  return machine;
}

// The 95th percentile of the wait and the service together, from Erlang's distribution of the wait in M/D/1.
inline double erlang_p95(double rate) {
  for (int tick = 0;; ++tick) {
    const double wait = tick * kService / 100;
    double sum = 0;
    for (int served = 0; served * kService <= wait; ++served) {
      const double x = rate * (served * kService - wait);
      sum += std::pow(x, served) * std::exp(-x) / std::tgamma(served + 1);
    }
    if ((1 - rate * kService) * sum >= 0.95) return wait + kService;
  }
}

}  // namespace tickwise::planning
