#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "sampling/dry.h"
#include "sampling/filters.h"
#include "sampling/logprobs.h"
#include "sampling/settings.h"
#include "tickwise/request.h"

namespace tickwise {

struct Sample {
  Token token = 0;
  float logprob = 0;  // This and `row` come from the raw logits, and only when logprobs were asked for.
  RowLogprobs row;
  double processing_seconds = 0;   // Of all but the pick itself: logprobs, penalties, temperature and filters.
  std::optional<double> surprise;  // With Mirostat: in bits, among the tokens that it kept.
};

// Picks the tokens of one choice. Each is a function of the settings, the seed, the choice, the prompt, the tokens
// accepted so far and the logits. So a draft is verified row by row: sample, accept, and stop at the first difference.
// Different samplers may run on different threads at once.
class Sampler {
 public:
  // `sampling` has passed validate_sampling, and the prompt is in the vocabulary. Without a seed, it draws a fresh one.
  // Only DRY needs the tokenizer, which must outlive the sampler.
  Sampler(const Sampling& sampling, int choice, std::span<const Token> prompt, const Tokenizer* tokenizer = nullptr);

  // The token that follows the accepted ones. Overwrites `logits`, one row, so choices that share a row need copies.
  // It is never one of `banned`, such as the end tokens before min_tokens. `logprobs` is Request::logprobs.
  // `allowed`, unless empty, has a bit for each token that it may be, from the lowest bit of the first word on.
  // Throws Status::Unknown when no logit is usable.
  Sample sample(std::span<float> logits, std::span<const Token> banned = {}, std::optional<int> logprobs = {},
                std::span<const std::uint32_t> allowed = {}) const;

  // Appends a token to the output, which advances the penalties and the random numbers.
  void accept(Token token);
  // Likewise for the last sample, from which Mirostat also learns.
  void accept(const Sample& sample);

 private:
  // A token whose logit the settings change.
  struct Adjustment {
    Token token = 0;
    float bias = 0;
    int output_count = 0;
    bool seen = false;  // In the prompt or the output.
  };

  struct Mirostat {
    double tau;
    double eta;
    double mu;  // The most surprise that the next token may have. This and tau are in bits.
  };

  void shape(std::span<float> row) const;
  Adjustment& adjustment(Token token);
  float adjusted(float logit, const Adjustment& adjustment) const;

  Filters filters_;
  float repetition_penalty_;
  float presence_penalty_;
  float frequency_penalty_;
  float top_n_sigma_;
  float xtc_probability_;
  float xtc_threshold_;
  std::optional<DryPenalty> dry_;
  std::optional<Mirostat> mirostat_;
  std::uint64_t seed_;
  int choice_;
  std::uint64_t position_ = 0;           // In the output.
  std::vector<Adjustment> adjustments_;  // Sorted by token.
};

}  // namespace tickwise
