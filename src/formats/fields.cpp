#include "formats/fields.h"

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <cmath>

namespace tickwise {
namespace {

std::optional<double> number_in(const json::value& value, double lowest, double highest) {
  if (!value.is_number()) return std::nullopt;
  const auto number = value.to_number<double>();
  return number >= lowest && number <= highest ? std::optional(number) : std::nullopt;
}

std::string describe_value(const json::value& value) {
  if (value.is_string()) return "the string " + quote(value.get_string());
  if (value.is_double()) return fmt::format("{}", value.get_double());
  if (value.is_object()) return "an object";
  return quote(json::serialize(value));
}

}  // namespace

const json::value* Fields::find(std::string_view key) const {
  const json::value* value = object_->if_contains(prefix_ + std::string(key));
  return value == nullptr || value->is_null() ? nullptr : value;
}

bool Fields::is_explicit_null(std::string_view key) const {
  return find(key) == nullptr && object_->contains(prefix_ + std::string(key));
}

std::string Fields::name(std::string_view key) const {
  return parents_ + prefix_ + std::string(key);
}

void Fields::refuse_value(std::string_view key, std::string_view expected) const {
  refuse("{} must be {}, not {}", name(key), expected, describe_value(*find(key)));
}

std::optional<int> Fields::integer(std::string_view key, int lowest, int highest) const {
  const json::value* value = find(key);
  if (value == nullptr) return std::nullopt;
  const std::optional<double> number = number_in(*value, lowest, highest);
  if (!number || *number != std::floor(*number)) {
    refuse_value(key, fmt::format("an integer from {} to {}", lowest, highest));
  }
  return static_cast<int>(*number);
}

std::optional<double> Fields::number(std::string_view key, double lowest, double highest) const {
  const json::value* value = find(key);
  if (value == nullptr) return std::nullopt;
  const std::optional<double> number = number_in(*value, lowest, highest);
  if (!number) refuse_value(key, fmt::format("a number from {:g} to {:g}", lowest, highest));
  return number;
}

std::optional<bool> Fields::flag(std::string_view key) const {
  const json::value* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_bool()) refuse_value(key, "true or false");
  return value->get_bool();
}

std::optional<std::string_view> Fields::text(std::string_view key) const {
  const json::value* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) refuse_value(key, "a string");
  return std::string_view(value->get_string());
}

std::optional<std::vector<std::string_view>> Fields::texts(std::string_view key) const {
  const json::value* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_array() || !std::ranges::all_of(value->get_array(), &json::value::is_string)) {
    refuse_value(key, "an array of strings");
  }
  std::vector<std::string_view> texts;
  for (const json::value& item : value->get_array()) texts.emplace_back(item.get_string());
  return texts;
}

std::optional<std::vector<std::int64_t>> Fields::counts(std::string_view key) const {
  const json::value* value = find(key);
  if (value == nullptr) return std::nullopt;
  const auto is_count = [](const json::value& item) { return item.is_int64() && item.get_int64() >= 0; };
  if (!value->is_array() || !std::ranges::all_of(value->get_array(), is_count)) {
    refuse_value(key, "an array of integers, none negative");
  }
  std::vector<std::int64_t> counts;
  for (const json::value& item : value->get_array()) counts.push_back(item.get_int64());
  return counts;
}

std::optional<Fields> Fields::object(std::string_view key) const {
  const json::value* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_object()) refuse_value(key, "an object");
  Fields child(value->get_object());
  child.parents_ = name(key) + ".";
  return child;
}

template <class Value>
Value Fields::required(std::string_view key, std::optional<Value> value) const {
  if (!value) refuse("{} is missing", name(key));
  return std::move(*value);
}

int Fields::required_integer(std::string_view key, int lowest, int highest) const {
  return required(key, integer(key, lowest, highest));
}

double Fields::required_number(std::string_view key, double lowest, double highest) const {
  return required(key, number(key, lowest, highest));
}

std::string_view Fields::required_text(std::string_view key) const {
  return required(key, text(key));
}

std::vector<std::int64_t> Fields::required_counts(std::string_view key) const {
  return required(key, counts(key));
}

}  // namespace tickwise
