#pragma once

namespace tickwise {

// Estimates the chance that a sequence's next guess is right, given that the guesses before it were.
class Acceptance {
 public:
  explicit Acceptance(double prior) : prior_(prior) {}

  double chance() const { return (right_ + kPriorGuesses * prior_) / (judged_ + kPriorGuesses); }

  // Guesses after the first wrong one say nothing.
  void observe(int guessed, int accepted) {
    for (int guess = 0; guess < guessed && guess <= accepted; ++guess) {
      right_ = right_ * kMemory + (guess < accepted ? 1 : 0);
      judged_ = judged_ * kMemory + 1;
    }
  }

  // For a token without a guess: the text moves on, so a drafter that did badly is tried again in the end.
  void fade() {
    right_ *= kFade;
    judged_ *= kFade;
  }

 private:
  static constexpr double kPriorGuesses = 1.5;
  static constexpr double kMemory = 0.94;
  static constexpr double kFade = 0.99;

  double prior_;
  double right_ = 0;
  double judged_ = 0;
};

}  // namespace tickwise
