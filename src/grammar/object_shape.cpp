#include "grammar/object_shape.h"

#include <algorithm>
#include <string>

namespace tickwise::grammar {
namespace {

const json::value kNoValue(false);

TextShape shape_of_names(Schema& schema, const Branch& branch) {
  TextShape names;
  for (const json::value* rule : branch.each("propertyNames")) {
    const std::vector<Branch> branches = schema.branches({rule});
    if (branches.empty() || (branches.size() == 1 && (branches.front().allowed_types() & types::kString) == 0)) {
      return {Automaton()};
    }
    if (branches.size() > 1 || !branches.front().rivals.empty()) {
      schema.cannot_enforce(*rule, "it has alternatives");
      continue;
    }
    std::vector<std::string> texts;
    const auto values = branches.front().values();
    for (const json::value* value : values.value_or(Conjunction())) {
      if (value->is_string()) texts.emplace_back(value->get_string());
    }
    try {
      names.narrow(schema.text_shape(branches.front()));
      if (values) names.narrow({Automaton::one_of(texts)});
    } catch (const Unenforceable& cause) {
      schema.cannot_enforce(*rule, cause.what());
    }
  }
  return names;
}

// Whether no value that is written for `made` can meet `other`. It errs towards no.
bool cannot_meet(Schema& schema, const Branch& made, const Branch& other, bool is_arguments, int depth) {
  count_step();
  if (const auto values = made.values()) {
    const auto theirs = other.values();
    return std::ranges::none_of(*values, [&](const json::value* value) {
      const auto is_same = [&](const json::value* each) { return same_value(*value, *each); };
      return (type_of(*value) & other.allowed_types()) != 0 && (!theirs || std::ranges::any_of(*theirs, is_same));
    });
  }
  int shared = made.intended_types() & other.allowed_types() & (is_arguments ? types::kObject : types::kAll);
  if (const auto theirs = other.values()) {
    int theirs_types = 0;
    for (const json::value* value : *theirs) theirs_types |= type_of(*value);
    shared &= theirs_types;
  }
  if (shared != types::kObject || depth == 0) return shared == 0;

  const ObjectShape ours(schema, made, is_arguments);
  const ObjectShape theirs(schema, other, false);
  const auto is_missing = [&](std::string_view key) { return theirs.is_required(key) && !ours.may_have(key); };
  const auto differs = [&](std::string_view key) {
    if (!ours.is_required(key) && !theirs.is_required(key)) return false;
    const std::vector<Branch> rivals = schema.branches(theirs.schemas_of(key));
    return std::ranges::all_of(schema.branches(ours.schemas_of(key)), [&](const Branch& value) {
      return std::ranges::all_of(
          rivals, [&](const Branch& rival) { return cannot_meet(schema, value, rival, false, depth - 1); });
    });
  };
  return std::ranges::any_of(theirs.declared(), is_missing) || std::ranges::any_of(ours.declared(), differs);
}

}  // namespace

ObjectShape::ObjectShape(Schema& schema, const Branch& branch, bool is_arguments)
    : branch_(branch), required_(branch.required()), names_(shape_of_names(schema, branch)) {
  std::set<std::string_view> seen;
  const auto declare = [&](std::string_view key) {
    count_step();
    if (seen.insert(key).second) declared_.push_back(key);
  };
  for (const json::value* properties : branch.each("properties")) {
    for (const auto& property : properties->get_object()) declare(property.key());
  }
  const bool has_properties = !declared_.empty();
  for (const json::value* list : branch.each("required")) {
    for (const json::value& key : list->get_array()) declare(key.get_string());
  }
  for (const json::object* part : branch.parts) {
    if (!part->contains("patternProperties")) continue;
    for (const auto& entry : part->at("patternProperties").get_object()) {
      const TextShape* keys = schema.pattern(entry.key(), entry.value());
      if (keys != nullptr) patterns_.push_back({part, keys, &entry.value()});
    }
  }
  const Conjunction additional = branch.each("additionalProperties");
  const auto describes = [](const json::value* value) { return value->is_object() && !value->get_object().empty(); };
  takes_any_key_ = has_properties ? std::ranges::any_of(additional, describes)
                                  : !additional.empty() || (!is_arguments && patterns_.empty());
  if (std::ranges::any_of(additional, [](const json::value* value) { return *value == false; })) takes_any_key_ = false;
}

bool ObjectShape::may_have(std::string_view key) const {
  return takes_any_key_ || !patterns_.empty() || std::ranges::find(declared_, key) != declared_.end();
}

template <class Matches>
Conjunction ObjectShape::schemas_where(const std::string_view* key, const Matches& matches) const {
  Conjunction schemas;
  for (const json::object* part : branch_.parts) {
    const std::size_t before = schemas.size();
    const json::value* properties = key != nullptr ? part->if_contains("properties") : nullptr;
    if (properties != nullptr && properties->get_object().contains(*key)) schemas.push_back(&properties->at(*key));
    for (const Pattern& pattern : patterns_) {
      count_step();
      if (pattern.part == part && matches(pattern)) schemas.push_back(pattern.schema);
    }
    const json::value* additional = part->if_contains("additionalProperties");
    if (schemas.size() == before && additional != nullptr) schemas.push_back(additional);
  }
  return schemas;
}

Conjunction ObjectShape::schemas_of(std::string_view key) const {
  if (!names_.matches(key)) return {&kNoValue};
  return schemas_where(&key, [&](const Pattern& pattern) { return pattern.keys->matches(key); });
}

// One class of keys for each pattern, of those that match it alone, and one of those that match none.
std::vector<ObjectShape::Others> ObjectShape::others() const {
  std::vector<Others> classes;
  for (std::size_t index = 0; index < patterns_.size() + (takes_any_key_ ? 1 : 0); ++index) {
    const Pattern* own = index < patterns_.size() ? &patterns_[index] : nullptr;
    TextShape keys = names_;
    for (const Pattern& pattern : patterns_) {
      keys.narrow(&pattern == own ? *pattern.keys : TextShape{pattern.keys->as_automaton().complement()});
    }
    if (!declared_.empty()) keys.narrow({Automaton::one_of({declared_.begin(), declared_.end()}).complement()});
    classes.push_back({std::move(keys), schemas_where(nullptr, [&](const Pattern& each) { return &each == own; })});
  }
  return classes;
}

void check_rivals(Schema& schema, const Branch& branch, bool is_arguments) {
  constexpr int kDepth = 2;
  for (const json::value* rival : branch.rivals) {
    for (const Branch& other : schema.branches({rival})) {
      if (cannot_meet(schema, branch, other, is_arguments, kDepth)) continue;
      schema.cannot_enforce(*rival, "a value must not meet it, and no type, constant or key rules that out");
    }
  }
}

}  // namespace tickwise::grammar
