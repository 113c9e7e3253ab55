#pragma once

#include <functional>
#include <string>
#include <vector>

#include "client/http_client.h"
#include "tickwise/token.h"

namespace tickwise::client {

// A model on an OpenAI-compatible server.
struct Target {
  Endpoint endpoint;
  std::string model;
  bool greedy = true;  // Otherwise the server's own defaults for sampling hold.
};

// When a streamed answer's text came, on the client's clock.
struct Timings {
  std::vector<double> arrivals;  // Seconds after sending, one for each chunk with text. Not empty.
  double finished = 0;           // And for the last chunk, with text or without.

  double first_token() const { return arrivals.front(); }
  std::vector<double> gaps() const;
  double worst_gap() const;
};

// Called at each chunk with text, with their count so far. Returning false hangs up.
using ChunkWatcher = std::function<bool(int chunks)>;

// Streams a completion. Throws unless exactly `tokens` tokens come, or the watcher hangs up.
Timings time_completion(const Target& target, const std::vector<Token>& prompt, int tokens,
                        const ChunkWatcher& watcher = {});

// The first that /v1/models lists, except those that only embed or rerank.
std::string first_model(const Endpoint& endpoint);

}  // namespace tickwise::client
