#include "text/tokenizer/vocabulary.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "base/error.h"
#include "base/utf8.h"

namespace tickwise {
namespace {

// GPT-2's alphabet: a printable Latin-1 character stands for itself, and the other 68 bytes take U+0100 onwards.
struct Alphabet {
  std::array<char32_t, 256> character{};
  std::array<int, 256 + 68> byte{};

  constexpr Alphabet() {
    byte.fill(-1);
    char32_t spare = 256;
    for (int value = 0; value < 256; ++value) {
      const bool printable = (value > 0x20 && value < 0x7F) || (value > 0xA0 && value != 0xAD);
      character[value] = printable ? value : spare++;
      byte[character[value]] = value;
    }
  }
};
constexpr Alphabet kAlphabet;

}  // namespace

void TokenStrings::push_back(std::string_view text) {
  text_ += text;
  starts_.push_back(text_.size());
}

std::string_view TokenStrings::operator[](Token token) const {
  if (token < 0 || token >= size()) return {};
  return {text_.data() + starts_[token], starts_[token + 1] - starts_[token]};
}

Vocabulary::Vocabulary(const std::vector<std::string_view>& pieces) {
  if (pieces.empty() || pieces.size() > kMaxVocabularySize) {
    refuse("the vocabulary has {} tokens; it must have 1 to {}", pieces.size(), kMaxVocabularySize);
  }
  slots_.assign(std::bit_ceil(2 * pieces.size()), -1);
  for (const std::string_view piece : pieces) {
    const Token token = size();
    if (piece.size() > kMaxPieceBytes) refuse("token {} is longer than the limit of {} bytes", token, kMaxPieceBytes);
    pieces_.push_back(piece);
    if (piece.empty()) continue;
    Token& slot = slots_[slot_of(piece)];
    if (slot < 0) slot = token;
  }
}

std::size_t Vocabulary::slot_of(std::string_view piece) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = std::hash<std::string_view>()(piece) & mask;
  while (slots_[slot] >= 0 && pieces_[slots_[slot]] != piece) slot = (slot + 1) & mask;
  return slot;
}

std::optional<Token> Vocabulary::find(std::string_view piece) const {
  const Token token = slots_[slot_of(piece)];
  return token < 0 ? std::nullopt : std::optional(token);
}

Token Vocabulary::require(std::string_view piece) const {
  const std::optional<Token> token = find(piece);
  if (!token) refuse("the token {} is not in the vocabulary", quote(piece));
  return *token;
}

void append_visible_bytes(std::string& text, std::string_view bytes) {
  for (const unsigned char byte : bytes) append_utf8(text, kAlphabet.character[byte]);
}

std::optional<std::string> from_visible_bytes(std::string_view piece) {
  std::string bytes;
  while (!piece.empty()) {
    const Utf8Character character = decode_utf8(piece);
    if (character.code_point >= kAlphabet.byte.size() || kAlphabet.byte[character.code_point] < 0) return std::nullopt;
    bytes += static_cast<char>(kAlphabet.byte[character.code_point]);
    piece.remove_prefix(character.size);
  }
  return bytes;
}

std::optional<char> fallback_byte(std::string_view piece) {
  if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  const char* const end = &piece.back();
  if (std::from_chars(end - 2, end, byte, 16).ptr != end) return std::nullopt;
  return static_cast<char>(byte);
}

ByteTokens::ByteTokens(const Vocabulary& vocabulary, bool used) {
  for (int byte = 0; byte < 256; ++byte) {
    tokens_[byte] = used ? vocabulary.find(fmt::format("<0x{:02X}>", byte)).value_or(-1) : -1;
  }
}

bool ByteTokens::can_spell(std::string_view bytes) const {
  return std::ranges::all_of(bytes, [&](char byte) { return (*this)[byte] >= 0; });
}

}  // namespace tickwise
