#pragma once

#include <exception>
#include <optional>
#include <span>
#include <vector>

#include "engine/answer_text.h"
#include "engine/channel.h"
#include "engine/ngram_drafter.h"
#include "engine/prepared_request.h"
#include "grammar/guide.h"
#include "sampling/sampler.h"

namespace tickwise {

// Seconds of one thread's time, on the real clock.
struct DrawTimes {
  double total = 0;
  double processing = 0;  // The part that went to the logits before a token was picked.
  double guessing = 0;    // And to forced text and the n-gram look-up.

  DrawTimes& operator+=(const DrawTimes& other);
};

// One choice of a request, on the engine's side: it picks the tokens and decides where they end.
class Choice {
 public:
  // Where its guesses may come from: text that it is forced to write, and n-gram look-up.
  enum class Guessing { Off, Forced, ForcedAndLookUp };

  Choice(const PreparedRequest& request, int index, Guessing guessing);

  // For a request with a grammar: does the part of the next advance() that needs no logits. What goes wrong is thrown
  // there.
  void prepare_masks(std::span<const Token> guesses);

  // Draws from each row of `logits`, [1 + guesses, vocabulary], for as long as the draws equal the guesses and the
  // answer goes on. Each token is the one that would be drawn without guesses. Appends them to `output`.
  // Throws grammar::Failure if the answer cannot go on within its grammar.
  DrawTimes advance(std::span<float> logits, std::span<const Token> guesses, std::vector<OutputToken>& output);

  // At the tokens that come next.
  std::span<const Token> guesses() const { return guesses_; }
  bool guesses_are_forced() const { return guesses_are_forced_; }

 private:
  OutputToken draw(std::span<float> row, DrawTimes& times);
  Sample pick(std::span<float> row);
  void heed_thinking_budget();
  std::vector<Token> forced_tokens();

  const PreparedRequest& request_;
  int index_;
  Guessing guessing_;
  int generated_ = 0;
  Sampler sampler_;
  std::optional<AnswerText> text_;  // Only to find stop strings and the end of a thinking budget.
  std::span<const Token> closing_;  // What is left to write of the request's thinking_closer.
  std::optional<grammar::Guide> guide_;
  std::exception_ptr mask_failure_;
  std::optional<NgramDrafter> drafter_;
  std::vector<Token> guesses_;
  bool guesses_are_forced_ = false;
};

}  // namespace tickwise
