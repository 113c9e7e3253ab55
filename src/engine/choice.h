#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/answer_text.h"
#include "engine/channel.h"
#include "engine/ngram_drafter.h"
#include "engine/prepared_request.h"
#include "sampling/sampler.h"

namespace tickwise {

// Seconds of one thread's time, on the real clock.
struct DrawTimes {
  double total = 0;
  double processing = 0;  // The part that went to the logits before a token was picked.
  double guessing = 0;    // And to the n-gram look-up.

  DrawTimes& operator+=(const DrawTimes& other);
};

// One choice of a request, on the engine's side: it picks the tokens and decides where they end.
class Choice {
 public:
  // `look_up` says whether it makes n-gram guesses.
  Choice(const PreparedRequest& request, int index, bool look_up);

  // Draws from each row of `logits`, [1 + guesses, vocabulary], for as long as the draws equal the guesses and the
  // answer goes on. Each token is the one that would be drawn without guesses. Appends them to `output`.
  DrawTimes advance(std::span<float> logits, std::span<const Token> guesses, std::vector<OutputToken>& output);

  // At the tokens that come next.
  std::span<const Token> guesses() const { return guesses_; }

 private:
  OutputToken draw(std::span<float> row, DrawTimes& times);

  const PreparedRequest& request_;
  int index_;
  int generated_ = 0;
  Sampler sampler_;
  std::optional<AnswerText> text_;  // Only to find stop strings.
  std::optional<NgramDrafter> drafter_;
  std::vector<Token> guesses_;
};

}  // namespace tickwise
