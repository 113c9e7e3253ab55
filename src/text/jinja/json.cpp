#include "text/jinja/json.h"

#include <algorithm>
#include <boost/json/value.hpp>
#include <cmath>

#include "base/error.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

namespace tickwise::jinja {
namespace {

using Kind = Value::Kind;

void append_escape(std::string& out, char32_t unit) {
  out += "\\u";
  for (int shift = 12; shift >= 0; shift -= 4) out += "0123456789abcdef"[(unit >> shift) & 0xF];
}

class Writer {
 public:
  Writer(String& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value, int level) {
    Budget::spend_steps();
    if (value.is_string()) return write_string(value.as_string());
    if (value.is(Kind::Dict)) return write_object(value.as_dict(), level);
    if (value.is(Kind::List) || value.is(Kind::Tuple)) return write_array(value.as_list(), level);
    write_scalar(value);
  }

 private:
  void write_scalar(const Value& value) {
    if (value.is_none()) return out_.append("null");
    if (value.is(Kind::Boolean)) return out_.append(value.truth() ? "true" : "false");
    if (!value.is_number()) value.refuse_as("a value that JSON can hold");
    if (std::isnan(value.as_real())) return out_.append("NaN");
    if (std::isinf(value.as_real())) return out_.append(value.as_real() < 0 ? "-Infinity" : "Infinity");
    print(out_, value);
  }

  void write_string(const String& text) {
    out_.append("\"");
    out_.append_rewritten(text, [this](char32_t c, std::string_view bytes, std::string& piece) {
      if (c >= ' ' && c != '"' && c != '\\' && (c < 0x7F || !style_.ensure_ascii)) {
        piece += bytes;
      } else if (const auto letter = std::string_view("\"\\\n\r\t\b\f").find(bytes.front()); letter != String::kEnd) {
        piece += '\\';
        piece += "\"\\nrtbf"[letter];
      } else if (c <= 0xFFFF) {
        append_escape(piece, c);
      } else {
        append_escape(piece, 0xD800 + ((c - 0x10000) >> 10));
        append_escape(piece, 0xDC00 + (c & 0x3FF));
      }
    });
    out_.append("\"");
  }

  void write_array(const List& items, int level) {
    out_.append("[");
    for (std::size_t i = 0; i < items.size(); ++i) {
      start_item(i, level + 1);
      write(items[i], level + 1);
    }
    if (!items.empty()) start_line(level);
    out_.append("]");
  }

  void write_object(const Dict& dict, int level) {
    std::vector<const std::pair<Value, Value>*> entries;
    for (const auto& entry : dict) entries.push_back(&entry);
    if (style_.sort_keys) {
      std::stable_sort(entries.begin(), entries.end(),
                       [](const auto* a, const auto* b) { return compare(Operator::Less, a->first, b->first); });
    }
    out_.append("{");
    for (std::size_t i = 0; i < entries.size(); ++i) {
      start_item(i, level + 1);
      write_key(entries[i]->first);
      out_.append(style_.key_separator);
      write(entries[i]->second, level + 1);
    }
    if (!entries.empty()) start_line(level);
    out_.append("}");
  }

  void write_key(const Value& key) {
    if (key.is_string()) return write_string(key.as_string());
    out_.append("\"");
    write_scalar(key);
    out_.append("\"");
  }

  void start_item(std::size_t index, int level) {
    if (index > 0) out_.append(style_.item_separator);
    start_line(level);
  }

  void start_line(int level) {
    if (!style_.indent) return;
    out_.append("\n");
    for (int i = 0; i < level && !style_.indent->empty(); ++i) out_.append(*style_.indent);
  }

  String& out_;
  const JsonStyle& style_;
};

}  // namespace

Value from_json(const boost::json::value& json, Origin origin) {
  if (json.is_null()) return Value::none();
  if (json.is_bool()) return Value::boolean(json.get_bool());
  if (json.is_int64()) return Value::integer(json.get_int64());
  if (json.is_number()) return Value::real(json.to_number<double>());
  if (json.is_string()) return Value::text(json.get_string().subview(), origin);
  if (json.is_array()) {
    List items;
    for (const auto& item : json.get_array()) items.push_back(from_json(item, origin));
    return Value(std::move(items));
  }
  Dict entries;
  for (const auto& entry : json.get_object()) {
    entries.set(Value::text(entry.key(), origin), from_json(entry.value(), origin));
  }
  return Value(std::move(entries));
}

String to_json(const Value& value, const JsonStyle& style) {
  String out;
  Writer(out, style).write(value, 0);
  return out;
}

}  // namespace tickwise::jinja
