#include "server/fields.h"

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/json_values.h"
#include "base/utf8.h"

namespace tickwise::server {
namespace {

[[noreturn]] void refuse_type(const json::value& value, std::string_view field, std::string_view expected) {
  const std::string_view found = value.is_object()   ? "an object"
                                 : value.is_array()  ? "an array"
                                 : value.is_string() ? "a string"
                                 : value.is_bool()   ? "a boolean"
                                 : value.is_null()   ? "null"
                                                     : "a number";
  refuse_field(field, "expected {}, not {}", expected, found);
}

// Some clients hold every number as a float, and send 5.0 for 5.
double as_whole_number(const json::value& value, std::string_view field) {
  if (!value.is_number()) refuse_type(value, field, "an integer");
  const auto number = value.to_number<double>();
  if (!std::isfinite(number) || number != std::floor(number))
    refuse_field(field, "expected an integer, not {}", number);
  return number;
}

// Boost would write 0.5 as 5E-1. A template shows a number to the model, so it keeps its usual spelling and its type.
std::string spell_float(double number) {
  if (std::isinf(number)) return number < 0 ? "-1e999" : "1e999";
  std::string text = fmt::format("{}", number);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return text;
}

void append_json(std::string& text, const json::value& value) {
  const char* separator = "";
  if (const json::object* object = value.if_object()) {
    text += '{';
    for (const auto& member : *object) {
      text.append(std::exchange(separator, ",")).append(json::serialize(member.key())).append(":");
      append_json(text, member.value());
    }
    text += '}';
  } else if (const json::array* array = value.if_array()) {
    text += '[';
    for (const json::value& item : *array) append_json(text.append(std::exchange(separator, ",")), item);
    text += ']';
  } else {
    text += value.is_double() ? spell_float(value.get_double()) : json::serialize(value);
  }
}

}  // namespace

json::value parse_body(std::string_view body) {
  if (!is_valid_utf8(body)) refuse("the request body is not valid UTF-8");
  if (count_json_values(body) > kMaxJsonValues)
    refuse("the request body exceeds the limit of {} JSON values", kMaxJsonValues);
  json::value value = parse_json(body);
  if (!value.is_object()) refuse("the request body must be a JSON object");
  return value;
}

std::string spell_json(const json::value& value) {
  std::string text;
  append_json(text, value);
  return text;
}

bool is_one_of(std::string_view word, Keywords keywords) {
  return std::ranges::find(keywords, word) != keywords.end();
}

Fields::Fields(const json::value& object, std::string path)
    : object_(&as_object(object, path)), path_(std::move(path)) {}

std::string Fields::path_of(std::string_view name) const {
  return path_.empty() ? std::string(name) : fmt::format("{}.{}", path_, name);
}

const json::value* Fields::find(std::string_view name) const {
  const json::value* value = object_->if_contains(name);
  return value != nullptr && !value->is_null() ? value : nullptr;
}

const json::value& Fields::require(std::string_view name) const {
  const json::value* value = find(name);
  if (value == nullptr) refuse_field(path_of(name), "is required");
  return *value;
}

std::optional<bool> Fields::boolean(std::string_view name) const {
  const json::value* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_bool()) refuse_type(*value, path_of(name), "true or false");
  return value->get_bool();
}

std::optional<int> Fields::integer(std::string_view name, int least, int most) const {
  const json::value* value = find(name);
  if (value == nullptr) return std::nullopt;
  const double given = as_whole_number(*value, path_of(name));
  const auto number =
      static_cast<int>(std::clamp<double>(given, std::numeric_limits<int>::min(), std::numeric_limits<int>::max()));
  if (number < least) refuse_field(path_of(name), "must be at least {}, not {}", least, given);
  if (number > most) refuse_field(path_of(name), "must be at most {}, not {}", most, given);
  return number;
}

std::optional<float> Fields::number(std::string_view name) const {
  const json::value* value = find(name);
  if (value == nullptr) return std::nullopt;
  return as_number(*value, path_of(name));
}

std::optional<std::string_view> Fields::string(std::string_view name) const {
  const json::value* value = find(name);
  if (value == nullptr) return std::nullopt;
  return as_string(*value, path_of(name));
}

std::optional<Fields> Fields::object(std::string_view name) const {
  const json::value* value = find(name);
  if (value == nullptr) return std::nullopt;
  return Fields(*value, path_of(name));
}

std::optional<std::string_view> Fields::keyword(std::string_view name, Keywords keywords) const {
  if (find(name) == nullptr) return std::nullopt;
  return required_keyword(name, keywords);
}

std::string_view Fields::required_keyword(std::string_view name, Keywords keywords) const {
  const std::string_view word = required_string(name);
  if (is_one_of(word, keywords)) return word;
  std::string list;
  for (const std::string_view& keyword : keywords) {
    list.append(list.empty() ? "" : &keyword + 1 == keywords.end() ? " or " : ", ").append(keyword);
  }
  refuse_field(path_of(name), "must be {}, not {}", list, quote(word));
}

std::string_view Fields::required_string(std::string_view name) const {
  return as_string(require(name), path_of(name));
}

Fields Fields::required_object(std::string_view name) const {
  return Fields(require(name), path_of(name));
}

std::string Fields::object_text(std::string_view name) const {
  return object(name) ? spell_json(require(name)) : "";
}

std::span<const json::value> Fields::items(std::string_view name) const {
  const json::value* value = find(name);
  if (value == nullptr) return {};
  return as_array(*value, path_of(name));
}

std::string Fields::path_of(std::string_view name, std::size_t index) const {
  return fmt::format("{}[{}]", path_of(name), index);
}

float as_number(const json::value& value, std::string_view field) {
  if (!value.is_number()) refuse_type(value, field, "a number");
  const auto number = value.to_number<double>();
  if (!(std::abs(number) <= std::numeric_limits<float>::max())) refuse_field(field, "the number is too large");
  return static_cast<float>(number);
}

std::string_view as_string(const json::value& value, std::string_view field) {
  if (!value.is_string()) refuse_type(value, field, "a string");
  return value.get_string();
}

const json::array& as_array(const json::value& value, std::string_view field) {
  if (!value.is_array()) refuse_type(value, field, "an array");
  return value.get_array();
}

const json::object& as_object(const json::value& value, std::string_view field) {
  if (!value.is_object()) refuse_type(value, field, "an object");
  return value.get_object();
}

std::vector<Token> as_tokens(const json::value& value, std::string_view field) {
  const json::array& items = as_array(value, field);
  std::vector<Token> tokens;
  tokens.reserve(items.size());
  for (const json::value& item : items) {
    const double id = as_whole_number(item, field);
    if (id < 0 || id > std::numeric_limits<Token>::max()) refuse_field(field, "{} is not a token id", id);
    tokens.push_back(static_cast<Token>(id));
  }
  return tokens;
}

}  // namespace tickwise::server
