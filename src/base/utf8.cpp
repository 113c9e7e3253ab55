#include "base/utf8.h"

#include <fmt/core.h>

#include <utility>

namespace tickwise {

using Kind = Utf8Character::Kind;

Utf8Character decode_utf8(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {Kind::Valid, lead, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Kind::Invalid, kReplacementCharacter, 1};
  const std::size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  unsigned lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code_point = lead & (0x7F >> size);
  for (std::size_t i = 1; i < size; ++i) {
    if (i == text.size()) return {Kind::Incomplete, kReplacementCharacter, i};
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte < lowest || byte > highest) return {Kind::Invalid, kReplacementCharacter, i};
    code_point = code_point << 6 | (byte & 0x3F);
    lowest = 0x80;
    highest = 0xBF;
  }
  return {Kind::Valid, code_point, size};
}

void append_utf8(std::string& text, char32_t code_point) {
  if (code_point < 0x80) {
    text += static_cast<char>(code_point);
    return;
  }
  const int trailing = code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xFF80 >> trailing | code_point >> 6 * trailing);
  for (int i = trailing - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code_point >> 6 * i & 0x3F));
}

bool is_valid_utf8(std::string_view text) {
  while (!text.empty()) {
    const Utf8Character character = decode_utf8(text);
    if (character.kind != Kind::Valid) return false;
    text.remove_prefix(character.size);
  }
  return true;
}

std::string repair_utf8(std::string_view bytes) {
  Utf8Assembler assembler;
  std::string text = assembler.push(bytes);
  return text += assembler.finish();
}

std::string printable(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const auto [kind, code_point, size] = decode_utf8(bytes);
    if (code_point == '\n') {
      text += "\\n";
    } else if (code_point < 0x20 || (code_point >= 0x7F && code_point < 0xA0)) {
      text += fmt::format("\\x{:02x}", static_cast<unsigned>(code_point));
    } else {
      append_utf8(text, code_point);
    }
    bytes.remove_prefix(size);
  }
  return text;
}

std::string Utf8Assembler::push(std::string_view bytes) {
  pending_ += bytes;
  std::string text;
  std::string_view rest = pending_;
  while (!rest.empty()) {
    const Utf8Character character = decode_utf8(rest);
    if (character.kind == Kind::Incomplete) break;
    append_utf8(text, character.code_point);
    rest.remove_prefix(character.size);
  }
  pending_.erase(0, pending_.size() - rest.size());
  return text;
}

std::string Utf8Assembler::finish() {
  std::string text;
  if (!std::exchange(pending_, {}).empty()) append_utf8(text, kReplacementCharacter);
  return text;
}

}  // namespace tickwise
