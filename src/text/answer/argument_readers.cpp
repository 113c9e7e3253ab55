#include "text/answer/argument_readers.h"

#include <boost/json/parse.hpp>

#include "base/json.h"
#include "text/answer/markers.h"
#include "text/answer/syntax.h"

namespace tickwise {
namespace {

// Byte by byte, as a piece may end within a character.
void append_json_escaped(std::string& json, std::string_view bytes) {
  for (const char byte : bytes) {
    if (const std::size_t letter = std::string_view("\"\\\n\r\t").find(byte); letter != std::string_view::npos) {
      json += {'\\', "\"\\nrt"[letter]};
    } else if (static_cast<unsigned char>(byte) < ' ') {
      json += {'\\', 'u', '0', '0', "01"[byte / 16], "0123456789abcdef"[byte % 16]};
    } else {
      json += byte;
    }
  }
}

void append_json_string(std::string& json, std::string_view bytes) {
  json += '"';
  append_json_escaped(json, bytes);
  json += '"';
}

void append_typed_value(std::string& out, std::string_view value, JsonTypes types) {
  std::string_view literal = without_trailing_spaces(value);
  take_spaces(literal);
  // Templates print these as Python does, and so models write them.
  if (literal == "True") literal = "true";
  if (literal == "False") literal = "false";
  if (literal == "None") literal = "null";
  json::parse_options options;
  options.max_depth = kMaxJsonDepth;
  json::error_code error;
  const JsonTypes type = json_type_of(json::parse(literal, error, {}, options));
  if (!error && ((types & json_type::kString) == 0 || (types & type & ~json_type::kString) != 0)) {
    out += literal;
  } else {
    append_json_string(out, value);
  }
}

}  // namespace

bool ObjectReader::read(std::string_view& input, std::string& json) {
  if (open_.empty()) {
    if (read_to_marker(input, "{").marker.empty()) return false;
    json += open_ = "{";
    at_key_ = true;
  }
  while (!input.empty() && !open_.empty()) {
    if (place_ == Place::Structure) {
      if (!read_structure(input, json)) break;
    } else if (place_ == Place::RawString || place_ == Place::BareKey) {
      const auto [text, end] = read_to_marker(input, place_ == Place::RawString ? kGemmaQuote : ":");
      append_json_escaped(json, text);
      if (end.empty()) break;
      json += place_ == Place::RawString ? "\"" : "\":";
      place_ = Place::Structure;
    } else {
      const char byte = input.front();
      input.remove_prefix(1);
      json += byte;
      if (place_ == Place::Escape) {
        place_ = Place::String;
      } else if (byte == '\\' || byte == '"') {
        place_ = byte == '"' ? Place::Structure : Place::Escape;
      }
    }
  }
  return open_.empty();
}

bool ObjectReader::read_structure(std::string_view& input, std::string& json) {
  const char byte = input.front();
  const bool is_space = kAnswerSpaces.find(byte) != std::string_view::npos;
  if (is_gemma_ && !is_space && byte != '"' && byte != '}') {
    constexpr std::string_view kWords[] = {kGemmaQuote, "None"};
    const MarkerMatch word = take_marker(input, std::span(kWords).first(at_key_ ? 1 : 2));
    if (word.undecided) return false;
    if (word.marker == "None") {
      json += "null";
      return true;
    }
    if (at_key_ || !word.marker.empty()) {
      json += '"';
      place_ = word.marker.empty() ? Place::BareKey : Place::RawString;
      at_key_ = false;
      return true;
    }
  }
  input.remove_prefix(1);
  json += byte;
  if (byte == '"') place_ = Place::String;
  if (byte == '{' || byte == '[') open_ += byte;
  if (byte == '}' || byte == ']') open_.pop_back();
  if (!is_space) at_key_ = byte == '{' || (byte == ',' && open_.back() == '{');
  return true;
}

bool XmlReader::read(std::string_view& input, std::string& json) {
  while (!input.empty()) {
    if (place_ == Place::Between) {
      constexpr std::string_view kNext[] = {"</function>", kXmlParameter};
      const std::string_view marker = read_to_marker(input, kNext).marker;
      if (marker.empty()) break;
      if (marker != kXmlParameter) {
        json += is_first_ ? "{}" : "}";
        return true;
      }
      place_ = Place::Key;
    } else if (place_ == Place::Key) {
      const auto [key, end] = read_to_marker(input, ">");
      held_ += key;
      if (end.empty()) break;
      json += is_first_ ? "{" : ", ";
      append_json_string(json, held_);
      value_types_ = types_->of(held_);
      json += value_types_ == json_type::kString ? ": \"" : ": ";
      held_.clear();
      is_first_ = false;
      place_ = Place::AfterKey;
    } else if (place_ == Place::AfterKey) {
      take_marker(input, "\n");
      place_ = Place::Value;
    } else {
      read_value(input, json);
      if (place_ == Place::Value) break;
    }
  }
  return false;
}

void XmlReader::read_value(std::string_view& input, std::string& json) {
  const auto [text, end] = read_to_marker(input, kXmlParameterEnd);
  if (value_types_ == json_type::kString) {
    append_json_escaped(json, text);
    if (!end.empty()) json += '"';
  } else {
    held_ += text;
    if (!end.empty()) append_typed_value(json, held_, value_types_);
  }
  if (end.empty()) return;
  held_.clear();
  place_ = Place::Between;
}

}  // namespace tickwise
