#include "text/answer/parameter_types.h"

#include <set>
#include <utility>

#include "base/json.h"

namespace tickwise {
namespace {

JsonTypes types_named(const json::value& name) {
  using namespace json_type;
  constexpr std::pair<std::string_view, JsonTypes> kNames[] = {
      {"string", kString},
      {"null", kNull},
      {"boolean", kBoolean},
      {"integer", kInteger},
      {"array", kArray},
      {"object", kObject},
      {"number", kInteger | kFraction},
  };
  for (const auto& [known, types] : kNames) {
    if (name.is_string() && name.get_string() == known) return types;
  }
  return kAny;
}

template <class TypesOf>
JsonTypes union_over(const json::value& one_or_list, const TypesOf& types_of) {
  if (!one_or_list.is_array()) return types_of(one_or_list);
  JsonTypes types = 0;
  for (const json::value& item : one_or_list.get_array()) types |= types_of(item);
  return types;
}

// Each subschema is visited once, however many references lead to it.
class TypeFinder {
 public:
  explicit TypeFinder(const json::value& root) : root_(root) {}

  void collect(const json::value& schema, ParameterTypes& found, std::size_t depth) {
    if (!schema.is_object() || depth > kMaxJsonDepth || !collected_.insert(&schema).second) return;
    for (const auto& [key, value] : schema.get_object()) {
      if (key == "properties" && value.is_object()) {
        for (const auto& [name, property] : value.get_object()) found.declared[std::string(name)] |= types(property, 0);
      } else if (key == "additionalProperties") {
        found.others = types(value, 0);
      } else if (key == "$ref") {
        if (const json::value* target = resolve(value)) collect(*target, found, depth + 1);
      } else if ((key == "allOf" || key == "anyOf" || key == "oneOf") && value.is_array()) {
        for (const json::value& branch : value.get_array()) collect(branch, found, depth + 1);
      }
    }
  }

 private:
  const json::value* resolve(const json::value& reference) const {
    if (!reference.is_string() || !reference.get_string().starts_with('#')) return nullptr;
    json::error_code error;
    return root_.find_pointer(reference.get_string().subview(1), error);
  }

  JsonTypes types(const json::value& schema, std::size_t depth) {
    if (!schema.is_object() || depth > kMaxJsonDepth) return json_type::kAny;
    // A cycle adds no type.
    const auto [known, is_new] = types_.try_emplace(&schema, 0);
    if (!is_new) return known->second;
    const auto of_branch = [&](const json::value& branch) { return types(branch, depth + 1); };
    JsonTypes admitted = json_type::kAny;
    JsonTypes added = 0;
    for (const auto& [key, value] : schema.get_object()) {
      if (key == "type") {
        admitted &= union_over(value, types_named);
      } else if (key == "const") {
        admitted &= json_type_of(value);
      } else if (key == "enum") {
        admitted &= union_over(value, json_type_of);
      } else if (key == "anyOf" || key == "oneOf") {
        admitted &= union_over(value, of_branch);
      } else if (key == "allOf" && value.is_array()) {
        for (const json::value& branch : value.get_array()) admitted &= of_branch(branch);
      } else if (key == "$ref") {
        if (const json::value* target = resolve(value)) admitted &= of_branch(*target);
      } else if (key == "nullable" && value == true) {
        added = json_type::kNull;
      }
    }
    return known->second = admitted | added;
  }

  const json::value& root_;
  std::set<const json::value*> collected_;
  std::map<const json::value*, JsonTypes> types_;
};

}  // namespace

JsonTypes json_type_of(const json::value& value) {
  using namespace json_type;
  if (value.is_number()) return value.is_double() ? kFraction : kInteger;
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  if (value.is_string()) return kString;
  return value.is_null() ? kNull : kBoolean;
}

JsonTypes ParameterTypes::of(std::string_view key) const {
  const auto found = declared.find(key);
  return found == declared.end() ? others : found->second;
}

ParameterTypes find_parameter_types(const json::value& schema) {
  ParameterTypes found;
  TypeFinder(schema).collect(schema, found, 0);
  return found;
}

}  // namespace tickwise
