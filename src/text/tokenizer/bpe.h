#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer/vocabulary.h"
#include "text/tokenizer/word_model.h"

namespace tickwise {

struct Merge {
  Token left = 0;
  Token right = 0;
  Token result = 0;
  int rank = 0;  // The lowest applies first, and among equals the leftmost.
};

// Byte-pair encoding.
struct BpeSettings {
  std::vector<Merge> merges;
  bool ignore_merges = false;    // A word that is in the vocabulary is one token, whatever the merges would give.
  bool byte_fallback = false;    // A character that is not in the vocabulary becomes its bytes.
  std::optional<Token> unknown;  // Failing that it becomes this, or else it is dropped.
  bool fuse_unknown = false;     // A run of unknown characters is one token.
};

// Both refuse a merge whose parts or result are not in the vocabulary. `line` is the two parts with a space between.
Merge find_merge(const Vocabulary& vocabulary, std::string_view left, std::string_view right, int rank);
Merge find_merge(const Vocabulary& vocabulary, std::string_view line, int rank);

// SentencePiece lists no merges: it joins the two neighbours that give the piece with the highest score.
std::vector<Merge> merges_from_scores(const Vocabulary& vocabulary, std::vector<ScoredPiece> pieces);

std::unique_ptr<WordModel> make_word_model(const BpeSettings& settings, const ModelVocabulary& vocabulary);

}  // namespace tickwise
