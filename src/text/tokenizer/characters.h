#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/utf8.h"

namespace tickwise {

// Of valid UTF-8. Past an end of the text, both give U+0000.
Utf8Character character_at(std::string_view text, std::size_t at);
Utf8Character character_before(std::string_view text, std::size_t at);

// Unicode's White_Space.
bool is_space(char32_t code_point);
// Letters, marks, digits, letter numbers and connectors such as "_".
bool is_word_character(char32_t code_point);

// Appends what a normaliser makes of one character: itself, others or nothing.
using CharacterRule = void (*)(char32_t code_point, std::string& text);

void to_lowercase(char32_t code_point, std::string& text);
void drop_marks(char32_t code_point, std::string& text);
void drop_nonspacing_marks(char32_t code_point, std::string& text);
// Puts a space on each side of a CJK ideograph.
void isolate_ideographs(char32_t code_point, std::string& text);
// Both drop control characters and make white space a plain space. They disagree on which characters those are.
void clean_as_bert(char32_t code_point, std::string& text);
void clean_as_nmt(char32_t code_point, std::string& text);

}  // namespace tickwise
