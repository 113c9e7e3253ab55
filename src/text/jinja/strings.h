#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "text/jinja/value.h"

// Python's string operations. Every result keeps the origins of the bytes that it is made of.
namespace tickwise::jinja {

bool is_space(char32_t character);
std::size_t count_characters(std::string_view text);
// The byte offset of a character, or the text's size when it has fewer.
std::size_t offset_of_character(std::string_view text, std::size_t index);
// The start of the character after, or before, the one at `offset`.
std::size_t next_character(std::string_view text, std::size_t offset);
std::size_t previous_character(std::string_view text, std::size_t offset);

// Byte offsets, or String::kEnd.
std::size_t find(std::string_view text, std::string_view part, std::size_t from = 0);
std::size_t find_last(std::string_view text, std::string_view part);

enum class Side { Left, Right, Both };

std::string_view strip_spaces(std::string_view text, Side side);
// `characters` is a string, or none for white space.
Value strip(const Value& text, const Value& characters, Side side);

// `separator` is a string, or none for runs of white space. A negative `most` means no limit.
List split(const String& text, const Value& separator, std::int64_t most, Side from);
List split_lines(const String& text, bool keep_ends);
String replace(const String& text, const String& old_part, const String& new_part, std::int64_t most);
String join(const List& items, const String& separator);
String repeated(const String& text, std::int64_t count);
// Fills `side` until the text has `width` characters.
String pad(const String& text, std::int64_t width, const String& fill, Side side);
Value escape_html(const Value& value);

enum class Case {
  Lower,
  Upper,
  Capitalized,
  Title,       // str.title: a word is a run of letters.
  TitleWords,  // The filter `title`: a word starts after white space, a hyphen or an opening bracket.
};

String change_case(const String& text, Case target);

}  // namespace tickwise::jinja
