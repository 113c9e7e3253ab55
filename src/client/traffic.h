#pragma once

#include <cstdint>
#include <vector>

namespace tickwise::client {

// Lengths that are spread evenly from `least` to `most`.
struct TokenRange {
  int least = 1;
  int most = 1;
};

struct Lengths {
  TokenRange prompt = {128, 128};  // After the prefix.
  TokenRange answer = {64, 64};
  int prefix = 0;  // That every prompt starts with, such as a system prompt.
};

// Requests that arrive at random, whether or not the server keeps up.
struct Traffic {
  double rate = 0.5;  // Requests a second.
  int requests = 20;
  Lengths lengths;
  std::uint32_t seed = 0;
};

struct TimedRequest {
  double at = 0;  // Seconds from the start.
  int prefix_tokens = 0;
  int prompt_tokens = 0;  // After the prefix.
  int answer_tokens = 0;
};

// In order of time. The same traffic gives the same requests, so that runs can be compared with each other and with a
// plan. Another rate only stretches their times.
std::vector<TimedRequest> requests_of(const Traffic& traffic);

}  // namespace tickwise::client
