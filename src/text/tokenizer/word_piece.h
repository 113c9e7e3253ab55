#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "text/tokenizer/word_model.h"

namespace tickwise {

inline constexpr std::string_view kBertContinuation = "##";

// BERT's algorithm: the longest piece that fits, again and again.
struct WordPieceSettings {
  Token unknown = 0;  // Stands for a whole word that is too long, or that pieces cannot spell.
  std::string continuation_prefix{kBertContinuation};  // Of the pieces that do not start a word.
  int max_word_characters = 100;
};

std::unique_ptr<WordModel> make_word_model(const WordPieceSettings& settings, const ModelVocabulary& vocabulary);

}  // namespace tickwise
