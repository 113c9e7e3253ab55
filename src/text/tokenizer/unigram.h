#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "text/tokenizer/word_model.h"

namespace tickwise {

// SentencePiece's other algorithm: of all the ways to spell a word, the one whose scores have the highest sum.
struct UnigramSettings {
  std::vector<ScoredPiece> pieces;
  bool byte_fallback = false;    // A run of characters that are in no piece becomes its bytes.
  std::optional<Token> unknown;  // Failing that it becomes this, or else it is dropped.
};

std::unique_ptr<WordModel> make_word_model(const UnigramSettings& settings, const ModelVocabulary& vocabulary);

}  // namespace tickwise
