#include "grammar/schema.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "grammar/regex.h"
#include "grammar/scanner.h"

namespace tickwise::grammar {
namespace {

enum class KeywordForm { Any, Count, Number, Bound, Text, List, Names, Map, Type };

struct Keyword {
  std::string_view name;
  KeywordForm form;
  int speaks_of = 0;  // The types that it says something about, if not all.
};

// Those that assert something and do not combine schemas. As the standard says, an unknown one is an annotation.
constexpr Keyword kKeywords[] = {
    {"type", KeywordForm::Type},
    {"const", KeywordForm::Any},
    {"enum", KeywordForm::List},
    {"minimum", KeywordForm::Number, types::kNumber},
    {"maximum", KeywordForm::Number, types::kNumber},
    {"exclusiveMinimum", KeywordForm::Bound, types::kNumber},
    {"exclusiveMaximum", KeywordForm::Bound, types::kNumber},
    {"multipleOf", KeywordForm::Number, types::kNumber},
    {"minLength", KeywordForm::Count, types::kString},
    {"maxLength", KeywordForm::Count, types::kString},
    {"pattern", KeywordForm::Text, types::kString},
    {"format", KeywordForm::Text, types::kString},
    {"items", KeywordForm::Any, types::kArray},
    {"prefixItems", KeywordForm::List, types::kArray},
    {"additionalItems", KeywordForm::Any, types::kArray},
    {"unevaluatedItems", KeywordForm::Any, types::kArray},
    {"minItems", KeywordForm::Count, types::kArray},
    {"maxItems", KeywordForm::Count, types::kArray},
    {"uniqueItems", KeywordForm::Any, types::kArray},
    {"contains", KeywordForm::Any, types::kArray},
    {"properties", KeywordForm::Map, types::kObject},
    {"patternProperties", KeywordForm::Map, types::kObject},
    {"additionalProperties", KeywordForm::Any, types::kObject},
    {"unevaluatedProperties", KeywordForm::Any, types::kObject},
    {"propertyNames", KeywordForm::Any, types::kObject},
    {"required", KeywordForm::Names, types::kObject},
    {"minProperties", KeywordForm::Count, types::kObject},
    {"maxProperties", KeywordForm::Count, types::kObject},
    {"dependencies", KeywordForm::Any, types::kObject},
    {"dependentRequired", KeywordForm::Any, types::kObject},
    {"dependentSchemas", KeywordForm::Any, types::kObject},
};

constexpr std::pair<std::string_view, int> kTypeNames[] = {
    {"null", types::kNull},     {"boolean", types::kBoolean}, {"integer", types::kInteger}, {"number", types::kNumber},
    {"string", types::kString}, {"array", types::kArray},     {"object", types::kObject}};

// 0 for what names no type.
int types_named(const json::value& type) {
  int named = 0;
  if (type.is_array()) {
    for (const json::value& name : type.get_array()) {
      if (!name.is_string() || types_named(name) == 0) return 0;
      named |= types_named(name);
    }
  }
  for (const auto& [name, bits] : kTypeNames) named |= type.is_string() && type.get_string() == name ? bits : 0;
  return named;
}

// What a value should be, if it is not.
std::string_view fault_of(const json::value& value, KeywordForm form) {
  const bool is_number = value.is_number() && std::isfinite(value.to_number<double>());
  const auto is_string = [](const json::value& name) { return name.is_string(); };
  switch (form) {
    case KeywordForm::Count:
      return type_of(value) == types::kInteger && value.to_number<double>() >= 0 ? "" : "a whole number, at least 0";
    case KeywordForm::Number:
    case KeywordForm::Bound:
      return is_number || (form == KeywordForm::Bound && value.is_bool()) ? "" : "a number";
    case KeywordForm::Text:
      return value.is_string() ? "" : "a string";
    case KeywordForm::List:
      return value.is_array() ? "" : "an array";
    case KeywordForm::Names:
      return value.is_array() && std::ranges::all_of(value.get_array(), is_string) ? "" : "an array of strings";
    case KeywordForm::Map:
      return value.is_object() ? "" : "an object";
    case KeywordForm::Type:
      return types_named(value) != 0 ? ""
                                     : "null, boolean, integer, number, string, array or object, or a list of them";
    case KeywordForm::Any:
      break;
  }
  return "";
}

// The formats that are enforced, each by a part of what it allows.
std::optional<std::string> regex_of_format(std::string_view format) {
  const std::string date = R"([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|)"
                           R"((0[13578]|1[02])-31)|([1-9]\d(0[48]|[2468][048]|[13579][26])|2000)-02-29)";
  const std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  if (format == "date") return date;
  if (format == "time") return time;
  if (format == "date-time") return "(" + date + ")T" + time;
  if (format == "uuid") return "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}";
  if (format == "ipv4") return R"(((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  if (format == "email") return R"([\w+-]+(\.[\w+-]+)*@([A-Za-z0-9]+(-[A-Za-z0-9]+)*\.)+[A-Za-z]+)";
  return std::nullopt;
}

bool find_path(const json::value& value, const json::value& place, std::string& path) {
  if (&value == &place) return true;
  const auto lies_below = [&](const json::value& child, std::string_view name) {
    if (!find_path(child, place, path)) return false;
    std::string step = "/";
    for (const char byte : name) step += byte == '~' ? "~0" : byte == '/' ? "~1" : std::string(1, byte);
    path.insert(0, step);
    return true;
  };
  if (const json::object* object = value.if_object()) {
    return std::ranges::any_of(*object, [&](const auto& member) { return lies_below(member.value(), member.key()); });
  }
  for (std::size_t index = 0; value.is_array() && index < value.get_array().size(); ++index) {
    if (lies_below(value.get_array()[index], std::to_string(index))) return true;
  }
  return false;
}

// One name of a JSON pointer within a URI.
std::string unescaped_name(std::string_view text) {
  std::string name;
  for (std::size_t index = 0; index < text.size(); ++index) {
    const std::string_view rest = text.substr(index);
    int byte = static_cast<unsigned char>(rest.front());
    if (rest.starts_with("~0") || rest.starts_with("~1")) {
      byte = static_cast<unsigned char>(text[++index] == '0' ? '~' : '/');
    } else if (byte == '%' && rest.size() > 2 && std::from_chars(&rest[1], &rest[1] + 2, byte, 16).ec == std::errc()) {
      index += 2;
    }
    name += static_cast<char>(byte);
  }
  return name;
}

int count_of(const json::value& value) {
  return static_cast<int>(std::min<double>(value.to_number<double>(), INT32_MAX - 1));
}

}  // namespace

int type_of(const json::value& value) {
  if (value.is_double())
    return value.get_double() == std::floor(value.get_double()) ? types::kInteger : types::kFraction;
  if (value.is_number()) return types::kInteger;
  if (value.is_structured()) return value.is_array() ? types::kArray : types::kObject;
  return value.is_string() ? types::kString : value.is_bool() ? types::kBoolean : types::kNull;
}

bool same_value(const json::value& a, const json::value& b) {
  count_step();
  const bool mixes_numbers = a.is_number() && b.is_number() && a.is_double() != b.is_double();
  return mixes_numbers ? a.to_number<double>() == b.to_number<double>() : a == b;
}

Conjunction Branch::each(std::string_view keyword) const {
  Conjunction found;
  for (const json::object* part : parts) {
    count_step();
    if (const json::value* value = part->if_contains(keyword)) found.push_back(value);
  }
  return found;
}

std::optional<std::vector<const json::value*>> Branch::values() const {
  std::optional<std::vector<const json::value*>> left;
  const auto keep = [&](const json::value* begin, const json::value* end) {
    if (!left) {
      for (left.emplace(); begin != end; ++begin) left->push_back(begin);
      return;
    }
    std::erase_if(*left, [&](const json::value* value) {
      return std::none_of(begin, end, [&](const json::value& other) { return same_value(*value, other); });
    });
  };
  for (const json::value* value : each("const")) keep(value, value + 1);
  for (const json::value* list : each("enum")) keep(list->get_array().begin(), list->get_array().end());
  return left;
}

std::set<std::string_view> Branch::required() const {
  std::set<std::string_view> names;
  for (const json::value* list : each("required")) {
    for (const json::value& name : list->get_array()) {
      count_step();
      names.insert(name.get_string());
    }
  }
  return names;
}

int Branch::least(std::string_view keyword) const {
  int bound = 0;
  for (const json::value* value : each(keyword)) bound = std::max(bound, count_of(*value));
  return bound;
}

std::optional<int> Branch::most(std::string_view keyword) const {
  std::optional<int> bound;
  for (const json::value* value : each(keyword)) bound = std::min(bound.value_or(INT32_MAX), count_of(*value));
  return bound;
}

int Branch::allowed_types() const {
  int allowed = types::kAll;
  for (const json::value* type : each("type")) allowed &= types_named(*type);
  return allowed;
}

int Branch::described_types() const {
  int described = 0;
  for (const Keyword& keyword : kKeywords) described |= each(keyword.name).empty() ? 0 : keyword.speaks_of;
  return described;
}

int Branch::intended_types() const {
  const bool is_named = !each("type").empty() || !each("const").empty() || !each("enum").empty();
  return is_named || described_types() == 0 ? allowed_types() : described_types();
}

Schema::Schema(std::string_view text, bool lenient) : root_(parse_json(text)), lenient_(lenient) {}

std::vector<Branch> Schema::branches(const Conjunction& schemas) {
  std::vector<Pending> pending;
  for (const json::value* schema : schemas) pending.push_back({schema, 0});
  std::vector<Branch> found;
  expand({}, std::move(pending), {}, 0, found);
  return found;
}

// `choices` are the arrays of anyOf and oneOf of which no option is taken yet.
void Schema::expand(Branch branch, std::vector<Pending> pending, std::vector<Pending> choices, int depth,
                    std::vector<Branch>& found) {
  constexpr int kGrowthPerSchema = 12;
  const auto add = [](std::vector<Pending>& list, const Pending& entry) {
    count_growth(kGrowthPerSchema);
    list.push_back(entry);
  };
  count_growth(static_cast<int>(kGrowthPerSchema * pending.size() + choices.size()));
  for (std::size_t index = 0; index < pending.size(); ++index) {
    count_step();
    const json::value* schema = pending[index].schema;
    const int nesting = pending[index].depth;
    if (*schema == false) return;
    if (std::max(nesting, depth) > kMaxNesting) {
      refuse_at(*schema, fmt::format("it refers to itself, or combines schemas deeper than {} levels", kMaxNesting));
    }
    if (*schema == true) continue;
    if (!schema->is_object()) refuse_at(*schema, "a schema must be an object or a boolean");
    const json::object& part = schema->get_object();
    check_form(part);
    const auto has = [&](const Keyword& keyword) { return part.contains(keyword.name); };
    if (std::ranges::any_of(kKeywords, has) && std::ranges::find(branch.parts, &part) == branch.parts.end()) {
      branch.parts.push_back(&part);
    }
    for (const auto& member : part) {
      const std::string_view key = member.key();
      const json::value& value = member.value();
      count_step();
      if (key == "$ref") add(pending, {&resolve(value), nesting + 1});
      if (key == "$dynamicRef" || key == "$recursiveRef" || key == "if") cannot_enforce(value);
      if (key == "not" && (value == true || value == json::object())) return;
      if (key == "not") branch.rivals.push_back(&value);
      if (key != "allOf" && key != "anyOf" && key != "oneOf") continue;
      if (!value.is_array() || value.get_array().empty()) refuse_at(value, "it must be an array that is not empty");
      if (key == "allOf") {
        for (const json::value& each : value.get_array()) add(pending, {&each, nesting + 1});
      } else {
        add(choices, {&value, nesting + 1, key == "oneOf"});
      }
    }
  }
  if (choices.empty()) {
    count_growth(static_cast<int>(branch.parts.size() + branch.rivals.size()));
    found.push_back(std::move(branch));
    return;
  }
  const Pending choice = choices.back();
  choices.pop_back();
  for (const json::value& option : choice.schema->get_array()) {
    Branch taken = branch;
    for (std::size_t index = 0; choice.is_exclusive && index < choice.schema->get_array().size(); ++index) {
      if (const json::value& other = choice.schema->get_array()[index]; &other != &option)
        taken.rivals.push_back(&other);
    }
    expand(std::move(taken), {{&option, choice.depth}}, choices, depth + 1, found);
  }
}

void Schema::check_form(const json::object& part) const {
  for (const Keyword& keyword : kKeywords) {
    const json::value* value = part.if_contains(keyword.name);
    const std::string_view wanted = value != nullptr ? fault_of(*value, keyword.form) : "";
    if (!wanted.empty()) refuse_at(*value, fmt::format("it must be {}", wanted));
  }
}

const json::value& Schema::resolve(const json::value& reference) const {
  std::string_view pointer = reference.is_string() ? std::string_view(reference.get_string()) : "";
  if (pointer != "#" && !pointer.starts_with("#/"))
    refuse_at(reference, "it must be a pointer into this schema, #/...");
  const json::value* target = &root_;
  for (pointer.remove_prefix(1); target != nullptr && !pointer.empty();) {
    const std::size_t end = std::min(pointer.find('/', 1), pointer.size());
    const std::string name = unescaped_name(pointer.substr(1, end - 1));
    pointer.remove_prefix(end);
    std::size_t index = SIZE_MAX;
    std::from_chars(name.data(), name.data() + name.size(), index);
    target = target->is_object()  ? target->get_object().if_contains(name)
             : target->is_array() ? target->get_array().if_contains(index)
                                  : nullptr;
  }
  if (target == nullptr) refuse_at(reference, fmt::format("{} points at nothing", quote(reference.get_string())));
  return *target;
}

const TextShape* Schema::pattern(std::string_view regex, const json::value& place) {
  const auto [entry, is_new] = patterns_.try_emplace(std::string(regex));
  try {
    if (is_new) entry->second = parse_regex(regex, Match::Anywhere);
  } catch (const Error& error) {
    refuse_at(place, error.what());
  } catch (const Unenforceable& cause) {
    cannot_enforce(place, cause.what());
  }
  return entry->second ? &*entry->second : nullptr;
}

TextShape Schema::text_shape(const Branch& branch) {
  TextShape shape{.least = branch.least("minLength"), .most = branch.most("maxLength")};
  const auto narrow = [&](std::string_view regex, const json::value& place) {
    const TextShape* other = pattern(regex, place);
    try {
      if (other != nullptr) shape.narrow(*other);
    } catch (const Unenforceable& cause) {
      cannot_enforce(place, cause.what());
    }
  };
  for (const json::value* regex : branch.each("pattern")) narrow(regex->get_string(), *regex);
  for (const json::value* format : branch.each("format")) {
    if (const auto regex = regex_of_format(format->get_string())) narrow("^(" + *regex + ")$", *format);
  }
  return shape;
}

std::string Schema::path_of(const json::value& place) const {
  constexpr std::size_t kMaxBytes = 256;
  std::string path;
  find_path(root_, place, path);
  return printable(path.size() > kMaxBytes ? "#..." + path.substr(path.size() - kMaxBytes) : "#" + path);
}

void Schema::refuse_at(const json::value& place, std::string_view why) const {
  refuse("{}: {}", path_of(place), why);
}

void Schema::cannot_enforce(const json::value& place, std::string_view why) {
  if (!unenforced_.insert(&place).second || unenforced_.size() > 1) return;
  first_unenforced_ = fmt::format("{} cannot be enforced{}{}", path_of(place), why.empty() ? "" : ": ", why);
  if (!lenient_) refuse("{}", first_unenforced_);
}

std::string Schema::unenforced() const {
  return unenforced_.size() < 2 ? first_unenforced_
                                : fmt::format("{} (and {} more places)", first_unenforced_, unenforced_.size() - 1);
}

}  // namespace tickwise::grammar
