#include "text/tokenizer/characters.h"

#include <utf8proc.h>

#include <algorithm>
#include <span>

namespace tickwise {
namespace {

struct Block {
  char32_t first;
  char32_t last;
};

// As the tokenizers package has them, which starts extension E at U+2B920 rather than at U+2B820.
constexpr Block kIdeographs[] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
                                 {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
constexpr Block kNmtSpaces[] = {{'\t', '\n'},     {'\f', '\r'},     {0x1680, 0x1680}, {0x200B, 0x200F},
                                {0x2028, 0x2029}, {0x2581, 0x2581}, {0xFEFF, 0xFEFF}, {0xFFFD, 0xFFFD}};
constexpr Block kNmtControls[] = {{0x01, 0x1F}, {0x7F, 0x7F}, {0x8F, 0x8F}, {0x9F, 0x9F}};

bool is_in(std::span<const Block> blocks, char32_t code_point) {
  return std::ranges::any_of(blocks,
                             [&](Block block) { return code_point >= block.first && code_point <= block.last; });
}

utf8proc_category_t category(char32_t code_point) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code_point));
}

}  // namespace

Utf8Character character_at(std::string_view text, std::size_t at) {
  return at == text.size() ? Utf8Character{} : decode_utf8(text.substr(at));
}

Utf8Character character_before(std::string_view text, std::size_t at) {
  if (at == 0) return {};
  do --at;
  while (at > 0 && (text[at] & 0xC0) == 0x80);
  return decode_utf8(text.substr(at));
}

bool is_space(char32_t code_point) {
  if ((code_point >= '\t' && code_point <= '\r') || code_point == 0x85) return true;
  const utf8proc_category_t kind = category(code_point);
  return kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP;
}

bool is_word_character(char32_t code_point) {
  const utf8proc_category_t kind = category(code_point);
  return (kind >= UTF8PROC_CATEGORY_LU && kind <= UTF8PROC_CATEGORY_NL) || kind == UTF8PROC_CATEGORY_PC;
}

void to_lowercase(char32_t code_point, std::string& text) {
  append_utf8(text, utf8proc_tolower(static_cast<utf8proc_int32_t>(code_point)));
  // The only letter whose lower case is two characters.
  if (code_point == U'İ') text += "\u0307";
}

void drop_marks(char32_t code_point, std::string& text) {
  const utf8proc_category_t kind = category(code_point);
  if (kind < UTF8PROC_CATEGORY_MN || kind > UTF8PROC_CATEGORY_ME) append_utf8(text, code_point);
}

void drop_nonspacing_marks(char32_t code_point, std::string& text) {
  if (category(code_point) != UTF8PROC_CATEGORY_MN) append_utf8(text, code_point);
}

void isolate_ideographs(char32_t code_point, std::string& text) {
  const bool is_ideograph = is_in(kIdeographs, code_point);
  if (is_ideograph) text += ' ';
  append_utf8(text, code_point);
  if (is_ideograph) text += ' ';
}

void clean_as_bert(char32_t code_point, std::string& text) {
  const bool is_layout = code_point == '\t' || code_point == '\n' || code_point == '\r';
  // From CC on come the control, format, surrogate and private characters.
  if (code_point == kReplacementCharacter || (category(code_point) >= UTF8PROC_CATEGORY_CC && !is_layout)) return;
  append_utf8(text, is_space(code_point) ? U' ' : code_point);
}

void clean_as_nmt(char32_t code_point, std::string& text) {
  if (is_in(kNmtSpaces, code_point)) {
    text += ' ';
  } else if (!is_in(kNmtControls, code_point)) {
    append_utf8(text, code_point);
  }
}

}  // namespace tickwise
