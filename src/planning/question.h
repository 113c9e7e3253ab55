#pragma once

#include <optional>

#include "client/traffic.h"

namespace tickwise::planning {

// What `tickwise plan` is asked.
struct Question {
  double rate = 0;  // Requests a second, to all machines together.
  client::Lengths lengths;
  double p95_first_token_ms = 2000;
  double p95_token_gap_ms = 200;
  double acceptance = 0;        // The chance that a guess is right, if those before it were. 0 makes no guesses.
  std::optional<int> machines;  // A number to predict for, besides the fewest.
  std::optional<int> requests;  // That are simulated on one machine. Unset: as many as take a few seconds.
  std::uint32_t seed = 0;
  double measure_seconds = 20;
};

}  // namespace tickwise::planning
