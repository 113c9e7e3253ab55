#pragma once

#include <memory>
#include <vector>

#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/vocabulary.h"
#include "tickwise/token.h"

namespace tickwise {

// What every algorithm is made from, besides its own settings.
struct ModelVocabulary {
  std::shared_ptr<const Vocabulary> pieces;
  std::vector<bool> markers;  // By token.
};

struct ScoredPiece {
  Token token = 0;
  double score = 0;
};

// The algorithm that turns words into tokens. It yields no marker that text could spell in another way.
class WordModel {
 public:
  virtual ~WordModel() = default;

  // Appends to `tokens`.
  virtual void encode(const Words& words, std::vector<Token>& tokens) const = 0;
};

}  // namespace tickwise
