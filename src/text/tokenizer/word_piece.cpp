#include "text/tokenizer/word_piece.h"

#include <algorithm>

#include "text/tokenizer/piece_trie.h"

namespace tickwise {
namespace {

// The pieces that have `prefix`, without it.
PieceTrie pieces_after(std::string_view prefix, const ModelVocabulary& vocabulary) {
  std::vector<PieceTrie::Entry> entries;
  for (Token token = 0; token < vocabulary.pieces->size(); ++token) {
    const std::string_view piece = vocabulary.pieces->piece(token);
    if (!vocabulary.markers[token] && piece.starts_with(prefix))
      entries.push_back({piece.substr(prefix.size()), token});
  }
  return PieceTrie(std::move(entries));
}

class WordPiece final : public WordModel {
 public:
  WordPiece(const WordPieceSettings& settings, const ModelVocabulary& vocabulary)
      : starts_(pieces_after("", vocabulary)),
        continuations_(pieces_after(settings.continuation_prefix, vocabulary)),
        unknown_(settings.unknown),
        max_word_characters_(settings.max_word_characters) {}

  void encode(const Words& words, std::vector<Token>& tokens) const override {
    for (const MarkedText::Range range : words.ranges) {
      const std::size_t before = tokens.size();
      if (spell(words[range], tokens)) continue;
      tokens.resize(before);
      tokens.push_back(unknown_);
    }
  }

 private:
  bool spell(std::string_view word, std::vector<Token>& tokens) const {
    const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
    if (std::ranges::count_if(word, starts_character) > max_word_characters_) return false;
    for (const PieceTrie* pieces = &starts_; !word.empty(); pieces = &continuations_) {
      PieceTrie::Entry longest;
      pieces->for_each_prefix(word, [&](std::size_t size, Token token) { longest = {word.substr(0, size), token}; });
      if (longest.piece.empty()) return false;
      tokens.push_back(longest.token);
      word.remove_prefix(longest.piece.size());
    }
    return true;
  }

  PieceTrie starts_;
  PieceTrie continuations_;
  Token unknown_;
  int max_word_characters_;
};

}  // namespace

std::unique_ptr<WordModel> make_word_model(const WordPieceSettings& settings, const ModelVocabulary& vocabulary) {
  return std::make_unique<WordPiece>(settings, vocabulary);
}

}  // namespace tickwise
