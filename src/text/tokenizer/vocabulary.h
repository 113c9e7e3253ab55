#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tickwise/token.h"

namespace tickwise {

inline constexpr int kMaxVocabularySize = 1 << 21;
inline constexpr std::size_t kMaxPieceBytes = 4096;

// What SentencePiece writes for a space.
inline constexpr std::string_view kSpaceMark = "\u2581";

// One string for each token, in one allocation.
class TokenStrings {
 public:
  void push_back(std::string_view text);
  int size() const { return static_cast<int>(starts_.size()) - 1; }
  // Empty for a token that is out of range.
  std::string_view operator[](Token token) const;

 private:
  std::string text_;
  std::vector<std::size_t> starts_{0};
};

// The tokens' pieces, as the file spells them. An id that the file leaves out has an empty piece.
class Vocabulary {
 public:
  Vocabulary() = default;
  explicit Vocabulary(const std::vector<std::string_view>& pieces);

  int size() const { return pieces_.size(); }
  std::string_view piece(Token token) const { return pieces_[token]; }
  // The lowest id with this piece.
  std::optional<Token> find(std::string_view piece) const;
  // The same, but refuses a piece that is missing.
  Token require(std::string_view piece) const;

 private:
  std::size_t slot_of(std::string_view piece) const;

  TokenStrings pieces_;
  std::vector<Token> slots_{-1};  // Open addressing; a power of two long and never full.
};

// Byte-level vocabularies write each byte as one visible character, such as "Ġ" for a space.
void append_visible_bytes(std::string& text, std::string_view bytes);
// The inverse. Nothing for a piece that has another character.
std::optional<std::string> from_visible_bytes(std::string_view piece);

// Byte fallback spells a byte as "<0x0A>".
std::optional<char> fallback_byte(std::string_view piece);

// The tokens that are spelled so, or none for a model that does not use them.
class ByteTokens {
 public:
  ByteTokens(const Vocabulary& vocabulary, bool used);

  bool can_spell(std::string_view bytes) const;
  Token operator[](char byte) const { return tokens_[static_cast<unsigned char>(byte)]; }

 private:
  std::array<Token, 256> tokens_{};
};

}  // namespace tickwise
