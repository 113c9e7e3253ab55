#pragma once

#include <algorithm>

namespace tickwise::client {

// The least time that a model's work can take on one machine. Only the weights' products count as arithmetic.
struct Roofline {
  double bytes_per_second = 0;
  double operations_per_second = 0;
  double operations_per_token = 0;
  double operations_per_sample = 0;  // What a token that is sampled from costs besides.
  double weight_bytes = 0;           // The least that a step reads: all of its tokens may choose the same experts.
  double kv_bytes_per_token = 0;

  double prefill_seconds(double tokens) const {
    return std::max(tokens * operations_per_token / operations_per_second, weight_bytes / bytes_per_second);
  }

  // Each step gives every stream a token, and reads the weights and the KV cache of `cached_tokens`.
  double decode_seconds(double steps, double streams, double cached_tokens) const {
    return steps * std::max(streams * (operations_per_token + operations_per_sample) / operations_per_second,
                            (weight_bytes + cached_tokens * kv_bytes_per_token) / bytes_per_second);
  }
};

}  // namespace tickwise::client
