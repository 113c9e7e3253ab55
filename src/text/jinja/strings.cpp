#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/utf8.h"
#include "text/jinja/print.h"

namespace tickwise::jinja {
namespace {

bool starts_character(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0) != 0x80;
}

bool is_space_at(std::string_view text) {
  return is_space(decode_utf8(text).code_point);
}

bool is_line_break(char32_t c) {
  return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 || c == 0x2029;
}

bool is_cased(char32_t character) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL || category == UTF8PROC_CATEGORY_LT;
}

template <class Predicate>
std::string_view strip_while(std::string_view text, Side side, const Predicate& strips) {
  while (side != Side::Right && !text.empty()) {
    const std::size_t end = next_character(text, 0);
    if (!strips(text.substr(0, end))) break;
    text.remove_prefix(end);
  }
  while (side != Side::Left && !text.empty()) {
    const std::size_t begin = previous_character(text, text.size());
    if (!strips(text.substr(begin))) break;
    text = text.substr(0, begin);
  }
  return text;
}

// `part` points into `text`.
Value part_of(const String& text, std::string_view part) {
  const std::size_t begin = part.data() - text.view().data();
  return Value(text.substring(begin, begin + part.size()));
}

// Takes the next part off one side of `rest`. Returns false when `rest` is the last part.
bool take_part(std::string_view& rest, const Value& separator, Side from, std::string_view& part) {
  const bool forward = from == Side::Left;
  if (separator.is_none()) {
    const std::string_view after = strip_while(rest, from, [](std::string_view c) { return !is_space_at(c); });
    part = forward ? rest.substr(0, rest.size() - after.size()) : rest.substr(after.size());
    rest = strip_spaces(after, from);
    return !part.empty();
  }
  const std::string_view mark = separator.as_string().view();
  if (mark.empty()) refuse("the separator is empty");
  const std::size_t at = forward ? find(rest, mark) : find_last(rest, mark);
  if (at == String::kEnd) return false;
  part = rest.substr(0, at);
  rest.remove_prefix(at + mark.size());
  if (!forward) std::swap(part, rest);
  return true;
}

}  // namespace

bool is_space(char32_t c) {
  return c == '\t' || c == 0x1F || c == ' ' || is_line_break(c) || c == 0xA0 || c == 0x1680 ||
         (c >= 0x2000 && c <= 0x200A) || c == 0x202F || c == 0x205F || c == 0x3000;
}

std::size_t count_characters(std::string_view text) {
  Budget::spend_bytes(text.size());
  return text.empty() ? 0 : 1 + std::count_if(text.begin() + 1, text.end(), starts_character);
}

std::size_t offset_of_character(std::string_view text, std::size_t index) {
  std::size_t offset = 0;
  for (; offset < text.size(); ++offset) {
    if ((offset == 0 || starts_character(text[offset])) && index-- == 0) break;
  }
  Budget::spend_bytes(offset);
  return offset;
}

std::size_t next_character(std::string_view text, std::size_t offset) {
  std::size_t end = offset + 1;
  while (end < text.size() && !starts_character(text[end])) ++end;
  Budget::spend_characters(end - offset);
  return end;
}

std::size_t previous_character(std::string_view text, std::size_t offset) {
  std::size_t begin = offset - 1;
  while (begin > 0 && !starts_character(text[begin])) --begin;
  Budget::spend_characters(offset - begin);
  return begin;
}

std::size_t find(std::string_view text, std::string_view part, std::size_t from) {
  if (part.empty()) return from;
  if (part.size() > text.size() - from) return String::kEnd;
  // Unlike string_view::find, memmem is linear for every input.
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  const std::size_t at = found == nullptr ? text.size() : static_cast<const char*>(found) - text.data();
  Budget::spend_bytes(at - from + part.size());
  return found == nullptr ? String::kEnd : at;
}

std::size_t find_last(std::string_view text, std::string_view part) {
  for (std::size_t end = text.size(); end >= part.size(); --end) {
    Budget::spend_bytes(part.size() + 4);
    if (text.substr(0, end).ends_with(part)) return end - part.size();
  }
  return String::kEnd;
}

std::string_view strip_spaces(std::string_view text, Side side) {
  return strip_while(text, side, is_space_at);
}

Value strip(const Value& text, const Value& characters, Side side) {
  const std::string_view whole = text.as_string().view();
  const auto is_listed = [&](std::string_view c) { return find(characters.as_string().view(), c) != String::kEnd; };
  const std::string_view kept = characters.is_none() ? strip_spaces(whole, side) : strip_while(whole, side, is_listed);
  return kept.size() == whole.size() ? text : part_of(text.as_string(), kept);
}

List split(const String& text, const Value& separator, std::int64_t most, Side from) {
  std::string_view rest = separator.is_none() ? strip_spaces(text.view(), from) : text.view();
  List parts;
  for (std::string_view part; most != 0 && take_part(rest, separator, from, part); most -= most > 0 ? 1 : 0) {
    parts.push_back(part_of(text, part));
  }
  if (!separator.is_none() || !rest.empty()) parts.push_back(part_of(text, rest));
  if (from == Side::Left) return parts;
  List in_order;
  for (std::size_t i = parts.size(); i > 0; --i) in_order.push_back(parts[i - 1]);
  return in_order;
}

List split_lines(const String& text, bool keep_ends) {
  const std::string_view view = text.view();
  List lines;
  std::size_t begin = 0;
  for (std::size_t at = 0; at < view.size();) {
    const std::size_t next = view.substr(at).starts_with("\r\n") ? at + 2 : next_character(view, at);
    if (is_line_break(decode_utf8(view.substr(at)).code_point)) {
      lines.push_back(Value(text.substring(begin, keep_ends ? next : at)));
      begin = next;
    }
    at = next;
  }
  if (begin < view.size()) lines.push_back(Value(text.substring(begin)));
  return lines;
}

String replace(const String& text, const String& old_part, const String& new_part, std::int64_t most) {
  String result;
  std::size_t done = 0;
  for (std::int64_t count = 0; count != most; ++count) {
    std::size_t at = find(text.view(), old_part.view(), done);
    // The empty string is found once before each character, and at the end.
    if (old_part.empty() && count > 0) at = done < text.size() ? next_character(text.view(), done) : String::kEnd;
    if (at == String::kEnd) break;
    Budget::spend_characters(2);
    result.append(text, done, at);
    result.append(new_part);
    done = at + old_part.size();
  }
  result.append(text, done);
  return result;
}

String join(const List& items, const String& separator) {
  String result;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) result.append(separator);
    print(result, items[i]);
  }
  return result;
}

String repeated(const String& text, std::int64_t count) {
  String result;
  if (text.empty() || count <= 0) return result;
  std::size_t size = 0;
  Budget::check_string_size(__builtin_mul_overflow(text.size(), count, &size) ? String::kEnd : size);
  for (; count > 0; --count) result.append(text);
  return result;
}

String pad(const String& text, std::int64_t width, const String& fill, Side side) {
  const auto length = static_cast<std::int64_t>(count_characters(text.view()));
  const std::int64_t missing = std::max(width, length) - length;
  std::int64_t before = side == Side::Left ? missing : 0;
  if (side == Side::Both) before = missing / 2 + (missing % 2 == 1 && width % 2 == 1 ? 1 : 0);
  String result = repeated(fill, before);
  result.append(text);
  result.append(repeated(fill, missing - before));
  return result;
}

Value escape_html(const Value& value) {
  if (value.is(Value::Kind::Markup)) return value;
  String result;
  result.append_rewritten(to_string(value).as_string(), [](char32_t, std::string_view bytes, std::string& out) {
    static constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    const std::size_t special = std::string_view("&<>'\"").find(bytes.front());
    out += special == String::kEnd ? bytes : kEntities[special];
  });
  return Value(std::move(result), Value::Kind::Markup);
}

String change_case(const String& text, Case target) {
  constexpr char32_t kSharpS = 0xDF;
  constexpr char32_t kCapitalDottedI = 0x130;
  constexpr char32_t kCapitalSigma = 0x3A3;
  String result;
  bool raises = target != Case::Lower;
  char32_t previous = 0;
  result.append_rewritten(text, [&](char32_t c, std::string_view bytes, std::string& out) {
    const auto code = static_cast<utf8proc_int32_t>(c);
    const bool to_upper = target == Case::Upper || target == Case::TitleWords;
    const std::string_view after = text.view().substr(bytes.data() + bytes.size() - text.view().data());
    if (c == kReplacementCharacter) {
      out += bytes;
    } else if (raises && c == kSharpS) {
      out += to_upper ? "SS" : "Ss";
    } else if (raises) {
      append_utf8(out, to_upper ? utf8proc_toupper(code) : utf8proc_totitle(code));
    } else if (c == kCapitalDottedI) {
      out += "i\u0307";
    } else if (c == kCapitalSigma && is_cased(previous) &&
               (after.empty() || !is_cased(decode_utf8(after).code_point))) {
      out += "\u03C2";
    } else {
      append_utf8(out, utf8proc_tolower(code));
    }
    previous = c;
    if (target == Case::Capitalized) raises = false;
    if (target == Case::Title) raises = !is_cased(c);
    if (target == Case::TitleWords) raises = is_space(c) || bytes.find_first_of("-({[<") != String::kEnd;
  });
  return result;
}

}  // namespace tickwise::jinja
