#pragma once

#include <span>

#include "tickwise/request.h"

namespace tickwise {

// What shapes the distribution, in the order in which it applies. These values leave it unchanged.
struct Filters {
  float temperature = 1;  // 0 picks the most likely token.
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float typical_p = 1;
};

// Turns logits into weights in proportion to each token's probability; a token that is filtered out gets 0.
// The temperature is above 0. Throws Status::Unknown when no logit is usable.
void logits_to_weights(std::span<float> row, const Filters& filters);

// Top-n-sigma: bans the logits that are more than `sigmas` standard deviations of the finite ones below the highest.
void keep_near_peak(std::span<float> logits, float sigmas);

// XTC: of the tokens whose probability is at least `threshold`, only the least likely keeps its weight.
void exclude_top_choices(std::span<float> weights, float threshold);

// Mirostat 2: keeps the tokens whose surprise is at most so many bits, or else the most likely one.
void keep_unsurprising(std::span<float> weights, double bits);

// The token at `fraction`, in [0, 1), of the way through the weights in the order of their ids.
Token pick_by_weight(std::span<const float> weights, double fraction);

}  // namespace tickwise
