#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <bit>
#include <bitset>
#include <cstdint>
#include <functional>
#include <span>

#include "base/error.h"
#include "base/utf8.h"

namespace tickwise {
namespace {

constexpr Token kNone = -1;

class MergeTable {
 public:
  explicit MergeTable(std::size_t count) : slots_(std::bit_ceil(count + count / 2 + 1), Merge{.left = kNone}) {}

  void insert(const Merge& merge) { slots_[slot_of(merge.left, merge.right)] = merge; }

  const Merge* find(Token left, Token right) const {
    const Merge& merge = slots_[slot_of(left, right)];
    return merge.left == kNone ? nullptr : &merge;
  }

 private:
  std::size_t slot_of(Token left, Token right) const {
    const std::uint64_t key = static_cast<std::uint64_t>(left) * kMaxVocabularySize + right;
    const std::size_t mask = slots_.size() - 1;
    std::size_t slot = (key * 0x9E3779B97F4A7C15 >> 36) & mask;
    while (slots_[slot].left != kNone && (slots_[slot].left != left || slots_[slot].right != right)) {
      slot = (slot + 1) & mask;
    }
    return slot;
  }

  std::vector<Merge> slots_;  // Open addressing; never full.
};

// Merges a run of tokens, with a heap of candidates over a linked list. Keeps its memory from one run to the next.
class Merger {
 public:
  explicit Merger(const MergeTable& table) : table_(table) {}

  void merge(std::span<const Token> run, std::vector<Token>& tokens) {
    const auto count = static_cast<int>(run.size());
    symbols_.clear();
    for (int i = 0; i < count; ++i) symbols_.push_back({run[i], i - 1, i + 1 < count ? i + 1 : kNone, nullptr});
    for (int i = 0; i + 1 < count; ++i) propose(i);
    while (!heap_.empty()) {
      std::ranges::pop_heap(heap_, std::greater());
      const std::uint64_t candidate = heap_.back();
      heap_.pop_back();
      const auto at = static_cast<int>(candidate & UINT32_MAX);
      if (symbols_[at].merge != nullptr && candidate == key(at)) join(at);
    }
    for (int at = 0; at != kNone; at = symbols_[at].next) tokens.push_back(symbols_[at].token);
  }

 private:
  struct Symbol {
    Token token;
    int previous;
    int next;
    const Merge* merge;  // With the next symbol. A candidate that disagrees with it is out of date.
  };

  std::uint64_t key(int at) const { return static_cast<std::uint64_t>(symbols_[at].merge->rank) << 32 | at; }

  void propose(int at) {
    Symbol& symbol = symbols_[at];
    symbol.merge = symbol.next == kNone ? nullptr : table_.find(symbol.token, symbols_[symbol.next].token);
    if (symbol.merge == nullptr) return;
    heap_.push_back(key(at));
    std::ranges::push_heap(heap_, std::greater());
  }

  void join(int at) {
    Symbol& left = symbols_[at];
    Symbol& right = symbols_[left.next];
    left.token = left.merge->result;
    left.next = right.next;
    right.merge = nullptr;
    if (left.next != kNone) symbols_[left.next].previous = at;
    if (left.previous != kNone) propose(left.previous);
    propose(at);
  }

  const MergeTable& table_;
  std::vector<Symbol> symbols_;
  std::vector<std::uint64_t> heap_;
};

class Bpe final : public WordModel {
 public:
  Bpe(const BpeSettings& settings, const ModelVocabulary& vocabulary)
      : vocabulary_(vocabulary.pieces),
        merges_(settings.merges.size()),
        markers_(vocabulary.markers),
        byte_tokens_(*vocabulary_, settings.byte_fallback),
        ignore_merges_(settings.ignore_merges),
        unknown_(settings.unknown.value_or(kNone)),
        fuse_unknown_(settings.fuse_unknown) {
    for (const Merge& merge : settings.merges) {
      if (markers_[merge.result]) continue;
      merges_.insert(merge);
      joinable_.set(seam(merge.left, merge.right));
    }
  }

  void encode(const Words& words, std::vector<Token>& tokens) const override {
    Merger merger(merges_);
    std::vector<Token> symbols;
    for (const MarkedText::Range range : words.ranges) {
      const std::optional<Token> whole = ignore_merges_ ? vocabulary_->find(words[range]) : std::nullopt;
      if (whole && !markers_[*whole]) {
        tokens.push_back(*whole);
        continue;
      }
      spell(words[range], symbols);
      // To SentencePiece a whole text is one word. Cutting it where no merge can reach across keeps the heap small.
      for (std::size_t begin = 0, end = 1; end <= symbols.size(); ++end) {
        if (end < symbols.size() && joinable_[seam(symbols[end - 1], symbols[end])]) continue;
        merger.merge(std::span(symbols).subspan(begin, end - begin), tokens);
        begin = end;
      }
    }
  }

 private:
  // The two bytes that meet between two tokens.
  std::size_t seam(Token left, Token right) const {
    return static_cast<unsigned char>(vocabulary_->piece(left).back()) << 8 |
           static_cast<unsigned char>(vocabulary_->piece(right).front());
  }

  // The tokens of a word before any merge.
  void spell(std::string_view word, std::vector<Token>& symbols) const {
    symbols.clear();
    while (!word.empty()) {
      const std::string_view character = word.substr(0, decode_utf8(word).size);
      word.remove_prefix(character.size());
      const std::optional<Token> token = vocabulary_->find(character);
      if ((!token || markers_[*token]) && byte_tokens_.can_spell(character)) {
        for (const char byte : character) symbols.push_back(byte_tokens_[byte]);
      } else if (token) {
        symbols.push_back(*token);
      } else if (unknown_ != kNone && !(fuse_unknown_ && !symbols.empty() && symbols.back() == unknown_)) {
        symbols.push_back(unknown_);
      }
    }
  }

  std::shared_ptr<const Vocabulary> vocabulary_;
  MergeTable merges_;
  std::bitset<256 * 256> joinable_;  // By seam().
  std::vector<bool> markers_;
  ByteTokens byte_tokens_;
  bool ignore_merges_;
  Token unknown_;
  bool fuse_unknown_;
};

}  // namespace

Merge find_merge(const Vocabulary& vocabulary, std::string_view left, std::string_view right, int rank) {
  const auto find = [&](std::string_view piece) {
    const std::optional<Token> token = vocabulary.find(piece);
    if (!token) refuse("merge {} needs {}, which is not in the vocabulary", rank, quote(piece));
    return *token;
  };
  return {find(left), find(right), find(std::string(left).append(right)), rank};
}

Merge find_merge(const Vocabulary& vocabulary, std::string_view line, int rank) {
  const std::size_t space = line.find(' ', 1);
  if (space == line.npos) refuse("merge {} is {}, not two pieces", rank, quote(line));
  return find_merge(vocabulary, line.substr(0, space), line.substr(space + 1), rank);
}

std::vector<Merge> merges_from_scores(const Vocabulary& vocabulary, std::vector<ScoredPiece> pieces) {
  std::ranges::stable_sort(pieces, std::greater(), &ScoredPiece::score);
  std::vector<Merge> merges;
  int rank = 0;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    if (i > 0 && pieces[i].score != pieces[i - 1].score) ++rank;
    const std::string_view piece = vocabulary.piece(pieces[i].token);
    for (std::size_t cut = 1; cut < piece.size(); ++cut) {
      const std::optional<Token> left = vocabulary.find(piece.substr(0, cut));
      const std::optional<Token> right = left ? vocabulary.find(piece.substr(cut)) : std::nullopt;
      if (right) merges.push_back({*left, *right, pieces[i].token, rank});
    }
  }
  return merges;
}

std::unique_ptr<WordModel> make_word_model(const BpeSettings& settings, const ModelVocabulary& vocabulary) {
  if (settings.unknown && vocabulary.pieces->piece(*settings.unknown).empty()) {
    refuse("the unknown token {} is not in the vocabulary", *settings.unknown);
  }
  return std::make_unique<Bpe>(settings, vocabulary);
}

}  // namespace tickwise
