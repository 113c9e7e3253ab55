#include "text/tokenizer/unigram.h"

#include <algorithm>
#include <bit>
#include <cfloat>

#include "base/utf8.h"
#include "text/tokenizer/piece_trie.h"

namespace tickwise {
namespace {

// An unknown character scores this much below the worst piece, as in SentencePiece.
constexpr double kUnknownPenalty = 10;

// Besides tokens, a spelling can end with these.
constexpr Token kUnreached = -1;
constexpr Token kUnknownByte = -2;

PieceTrie trie_of(const UnigramSettings& settings, const ModelVocabulary& vocabulary) {
  std::vector<PieceTrie::Entry> entries;
  for (const ScoredPiece& piece : settings.pieces) {
    if (!vocabulary.markers[piece.token]) entries.push_back({vocabulary.pieces->piece(piece.token), piece.token});
  }
  return PieceTrie(std::move(entries));
}

class Unigram final : public WordModel {
 public:
  Unigram(const UnigramSettings& settings, const ModelVocabulary& vocabulary)
      : vocabulary_(vocabulary.pieces),
        trie_(trie_of(settings, vocabulary)),
        scores_(vocabulary_->size()),
        byte_tokens_(*vocabulary_, settings.byte_fallback),
        unknown_(settings.unknown) {
    float lowest = FLT_MAX;
    for (const auto& [token, score] : settings.pieces) {
      // SentencePiece's scores are floats. Rounding undoes the error of reading them as decimals, which breaks ties.
      scores_[token] = static_cast<float>(std::clamp<double>(score, -FLT_MAX, FLT_MAX));
      lowest = std::min(lowest, scores_[token]);
      window_ = std::max(window_, std::bit_ceil(vocabulary_->piece(token).size() + 1));
    }
    unknown_score_ = lowest - kUnknownPenalty;
  }

  void encode(const Words& words, std::vector<Token>& tokens) const override {
    std::vector<Token> endings;
    std::vector<double> sums(window_);
    for (const MarkedText::Range range : words.ranges) {
      find_endings(words[range], sums, endings);
      append_spelling(words[range], endings, tokens);
    }
  }

 private:
  // Viterbi's algorithm. endings[n] ends the best spelling of the first n bytes; among equals, the longest piece does.
  // No piece reaches further than the window, so `sums` is a ring.
  void find_endings(std::string_view word, std::vector<double>& sums, std::vector<Token>& endings) const {
    endings.assign(word.size() + 1, kUnreached);
    sums[0] = 0;
    for (std::size_t at = 0; at < word.size();) {
      const double before = sums[at & (window_ - 1)];
      const auto offer = [&](std::size_t size, Token ending, double score) {
        double& best = sums[(at + size) & (window_ - 1)];
        if (endings[at + size] != kUnreached && before + score <= best) return;
        best = before + score;
        endings[at + size] = ending;
      };
      const std::size_t character = decode_utf8(word.substr(at)).size;
      bool is_known = false;
      trie_.for_each_prefix(word.substr(at), [&](std::size_t size, Token token) {
        offer(size, token, scores_[token]);
        is_known = is_known || size == character;
      });
      if (!is_known) {
        offer(character, kUnknownByte, unknown_score_);
        // So that a run of unknown characters can be walked back byte by byte.
        std::fill_n(endings.begin() + at + 1, character - 1, kUnknownByte);
      }
      at += character;
    }
  }

  void append_spelling(std::string_view word, const std::vector<Token>& endings, std::vector<Token>& tokens) const {
    const std::size_t first = tokens.size();
    for (std::size_t end = word.size(); end > 0;) {
      if (endings[end] != kUnknownByte) {
        tokens.push_back(endings[end]);
        end -= vocabulary_->piece(tokens.back()).size();
        continue;
      }
      const std::size_t run_end = end;
      while (endings[end] == kUnknownByte) --end;
      const std::string_view run = word.substr(end, run_end - end);
      if (byte_tokens_.can_spell(run)) {
        for (auto byte = run.rbegin(); byte != run.rend(); ++byte) tokens.push_back(byte_tokens_[*byte]);
      } else if (unknown_) {
        tokens.push_back(*unknown_);
      }
    }
    std::reverse(tokens.begin() + first, tokens.end());
  }

  std::shared_ptr<const Vocabulary> vocabulary_;
  PieceTrie trie_;
  std::vector<float> scores_;
  ByteTokens byte_tokens_;
  std::optional<Token> unknown_;
  double unknown_score_ = 0;
  std::size_t window_ = 8;  // A power of two above the bytes of any piece or character.
};

}  // namespace

std::unique_ptr<WordModel> make_word_model(const UnigramSettings& settings, const ModelVocabulary& vocabulary) {
  return std::make_unique<Unigram>(settings, vocabulary);
}

}  // namespace tickwise
