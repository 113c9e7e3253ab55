#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tickwise/token.h"

namespace tickwise {

// Guesses that a sequence will go on as it did the last time it ended this way.
class NgramDrafter {
 public:
  explicit NgramDrafter(std::span<const Token> prompt);

  // In constant time, amortised.
  void append(Token token);

  // What followed the longest earlier match of the sequence's end, the most recent of equals.
  // A short match is weak evidence and gives few guesses. No match of two tokens gives none.
  std::vector<Token> guess(int most);

 private:
  std::size_t bucket(int end) const;
  void index(int end);
  void rebuild();
  int match_length(int end) const;

  // Places are counts of tokens: the pair that ends at `end` is tokens_[end - 2] and tokens_[end - 1]. 0 is none.
  std::vector<Token> tokens_;
  std::vector<int> latest_;    // By hash of a pair: the last place where one ends.
  std::vector<int> previous_;  // By place: the place before it with the same hash.
  int distance_ = 0;           // How far back the last match lay.
};

}  // namespace tickwise
