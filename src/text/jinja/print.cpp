#include "text/jinja/print.h"

#include <fmt/core.h>
#include <utf8proc.h>

namespace tickwise::jinja {
namespace {

using Kind = Value::Kind;

bool is_printable(char32_t character) {
  if (character < 0x7F) return character >= ' ';
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  // The separators and the "other" categories follow each other, apart from the unassigned.
  return category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS;
}

void print_quoted(String& out, const String& text) {
  const std::string_view view = text.view();
  const std::string_view mark = view.find('\'') != String::kEnd && view.find('"') == String::kEnd ? "\"" : "'";
  out.append(mark);
  out.append_rewritten(text, [&](char32_t c, std::string_view bytes, std::string& piece) {
    const auto code = static_cast<std::uint32_t>(c);
    if (c == '\\' || bytes == mark) piece += '\\';
    if (is_printable(c)) {
      piece += bytes;
    } else if (c == '\n' || c == '\r' || c == '\t') {
      piece += c == '\n' ? "\\n" : c == '\r' ? "\\r" : "\\t";
    } else if (code <= 0xFF) {
      piece += fmt::format("\\x{:02x}", code);
    } else {
      piece += code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
    }
  });
  out.append(mark);
}

void print_items(String& out, const List& items, bool is_tuple) {
  out.append(is_tuple ? "(" : "[");
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) out.append(", ");
    print_repr(out, items[i]);
  }
  out.append(!is_tuple ? "]" : items.size() == 1 ? ",)" : ")");
}

void print_entries(String& out, const Dict& entries) {
  out.append("{");
  std::string_view separator;
  for (const auto& [key, value] : entries) {
    out.append(std::exchange(separator, ", "));
    print_repr(out, key);
    out.append(": ");
    print_repr(out, value);
  }
  out.append("}");
}

}  // namespace

std::string float_repr(double value) {
  if (value != value) return "nan";
  // fmt picks the same digits as Python, and the same point at which to switch to an exponent.
  std::string text = fmt::format("{}", value);
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  return text;
}

void print_repr(String& out, const Value& value) {
  Budget::spend_steps();
  if (value.is_string()) return print_quoted(out, value.as_string());
  if (value.has_items()) return print_items(out, value.as_list(), value.is(Kind::Tuple));
  switch (value.kind()) {
    case Kind::Undefined:
      return out.append("Undefined");
    case Kind::None:
      return out.append("None");
    case Kind::Boolean:
      return out.append(value.truth() ? "True" : "False");
    case Kind::Integer:
      return out.append(std::to_string(value.as_integer()));
    case Kind::Float:
      return out.append(float_repr(value.as_real()));
    case Kind::Dict:
      return print_entries(out, value.as_dict());
    default:
      return out.append(fmt::format("<{}>", value.type_name()));
  }
}

void print(String& out, const Value& value) {
  Budget::spend_steps();
  if (value.is_string()) return out.append(value.as_string());
  if (!value.is_undefined()) print_repr(out, value);
}

Value to_string(const Value& value) {
  if (value.is_string()) return value;
  String text;
  print(text, value);
  return Value(std::move(text));
}

}  // namespace tickwise::jinja
