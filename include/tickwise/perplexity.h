#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "tickwise/options.h"

namespace tickwise {

struct PerplexityOptions {
  std::string reference;  // The source of a model with the same vocabulary, loaded as it is stored. May be empty.
  std::optional<int> max_chunks;
  std::function<void(int done, int chunks)> progress;
};

struct Estimate {
  double mean = 0;
  double standard_error = 0;
};

struct Perplexity {
  struct Comparison {
    Estimate reference_perplexity;
    Estimate kl_divergence;     // In nats per token: the sum of p log(p / q), where p is the reference's.
    double same_top_token = 0;  // The share of positions at which both find the same token the most likely.
  };
  int chunks = 0;
  std::int64_t scored_tokens = 0;
  Estimate perplexity;
  std::optional<Comparison> comparison;
};

// Loads engine.models.front() and scores a text by llama-perplexity's method: each whole chunk of 512 tokens starts
// from an empty context, and its last 255 tokens are scored. The text never spells control tokens. Throws Error.
Perplexity measure_perplexity(EngineOptions engine, std::string_view text, const PerplexityOptions& options);

}  // namespace tickwise
