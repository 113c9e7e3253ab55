#include "grammar/schema_rules.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <deque>
#include <tuple>

#include "grammar/numbers.h"
#include "grammar/object_shape.h"
#include "grammar/regex.h"
#include "text/answer/syntax.h"

namespace tickwise::grammar {
namespace {

constexpr Quoting kGemmaQuoting = {kGemmaQuote, kGemmaQuote};
constexpr Quoting kXmlQuoting = {"", kXmlParameterEnd};

const Quoting& quoting_of(Notation notation) {
  return notation == Notation::Gemma ? kGemmaQuoting : notation == Notation::XmlValue ? kXmlQuoting : kJsonQuoting;
}

const Automaton& bare_keys() {
  static const Automaton kKeys = *parse_regex(R"([\w$.-][\w$.-]*)", Match::Whole).pattern;
  return kKeys;
}

std::string decimal_text(const json::value& number) {
  if (number.is_double()) return decimal_of(number.get_double());
  return number.is_int64() ? std::to_string(number.get_int64()) : std::to_string(number.get_uint64());
}

// With what follows it, up to the value and the space before that.
std::optional<std::string> key_text(std::string_view key, Notation notation) {
  if (notation == Notation::XmlArguments) {
    const std::optional<std::string> text = quoted(key, {kXmlParameter, ">"});
    return text ? std::optional(*text + "\n") : std::nullopt;
  }
  return (notation == Notation::Gemma && bare_keys().matches(key) ? std::string(key) : *quoted(key, kJsonQuoting)) +
         ":";
}

std::optional<std::string> constant_text(const json::value& value, Notation notation) {
  if (value.is_string()) return quoted(value.get_string(), quoting_of(notation));
  if (notation == Notation::XmlArguments || (value.is_double() && !std::isfinite(value.get_double()))) return {};
  if (notation == Notation::XmlValue) {
    const std::optional<std::string> text = constant_text(value, Notation::Json);
    return text ? quoted(*text, kXmlQuoting) : std::nullopt;
  }
  if (!value.is_structured()) {
    return value.is_number() ? decimal_text(value) : value.is_null() ? "null" : value.get_bool() ? "true" : "false";
  }
  const std::string space = notation == Notation::Gemma ? "" : " ";
  std::string text;
  const auto add = [&](const std::string& key, const json::value& part) {
    const std::optional<std::string> written = constant_text(part, notation);
    text += (text.empty() ? "" : "," + space) + key + written.value_or("");
    return written.has_value();
  };
  if (value.is_array()) {
    const auto add_item = [&](const json::value& item) { return add("", item); };
    return std::ranges::all_of(value.get_array(), add_item) ? std::optional("[" + text + "]") : std::nullopt;
  }
  const auto add_member = [&](const auto& each) { return add(*key_text(each.key(), notation) + space, each.value()); };
  return std::ranges::all_of(value.get_object(), add_member) ? std::optional("{" + text + "}") : std::nullopt;
}

class SchemaWriter {
 public:
  SchemaWriter(Rules& rules, TextRules& texts, Schema& schema) : rules_(rules), texts_(texts), schema_(schema) {}

  SchemaRules write(Notation notation, bool is_arguments) {
    result_.root = value({&schema_.root()}, notation, is_arguments);
    // A queue, so that a long chain of references needs no stack.
    for (; !tasks_.empty(); tasks_.pop_front()) {
      const Task& task = tasks_.front();
      for (Sequence& alternative : alternatives(task)) rules_.add(task.rule, std::move(alternative));
    }
    return std::move(result_);
  }

 private:
  struct Task {
    Branch branch;
    Notation notation;
    bool is_arguments;
    Symbol rule;
  };

  struct NumberCondition {
    Automaton numbers;
    const json::value* place;
  };

  Symbol value(const Conjunction& schemas, Notation notation, bool is_arguments = false) {
    std::vector<Sequence> options;
    for (Branch& branch : schema_.branches(schemas)) {
      check_rivals(schema_, branch, is_arguments);
      const auto [entry, is_new] = written_.try_emplace({branch.parts, notation, is_arguments});
      if (is_new) {
        entry->second = rules_.declare();
        tasks_.push_back({std::move(branch), notation, is_arguments, entry->second});
      }
      options.push_back({entry->second});
    }
    Symbol symbol = rules_.one_of(std::move(options));
    if (!schemas.empty() && schemas.front()->is_object()) result_.parts.emplace_back(symbol, schemas.front());
    return symbol;
  }

  std::vector<Sequence> alternatives(const Task& task) {
    const Branch& branch = task.branch;
    const int kinds = task.is_arguments ? branch.allowed_types() & types::kObject : branch.intended_types();
    if (const auto values = branch.values()) return constants(task, *values, kinds);

    const bool in_xml = task.notation == Notation::XmlValue;
    const Notation inner = in_xml ? Notation::LooseJson : task.notation;
    std::vector<Sequence> all;
    if ((kinds & types::kNull) != 0) all.push_back({literal("null")});
    if ((kinds & types::kBoolean) != 0) all.insert(all.end(), {{literal("true")}, {literal("false")}});
    // The templates print values as Python does.
    if ((kinds & types::kNull) != 0 && in_xml) all.push_back({literal("None")});
    if ((kinds & types::kBoolean) != 0 && in_xml) all.insert(all.end(), {{literal("True")}, {literal("False")}});
    if ((kinds & types::kNumber) != 0) all.push_back({number(branch, (kinds & types::kFraction) != 0)});
    if ((kinds & types::kArray) != 0) all.push_back(array(branch, inner));
    if ((kinds & types::kObject) != 0) all.push_back(object(branch, inner, task.is_arguments));
    for (Sequence& sequence : all) sequence.push_back(literal(in_xml ? kXmlParameterEnd : ""));
    if ((kinds & types::kString) != 0) all.push_back({string(branch, quoting_of(task.notation))});
    return all;
  }

  std::vector<Sequence> constants(const Task& task, const std::vector<const json::value*>& values, int kinds) {
    const TextShape shape = schema_.text_shape(task.branch);
    const std::vector<NumberCondition> conditions = number_conditions(task.branch);
    const int described = task.branch.described_types();
    std::vector<Sequence> all;
    for (const json::value* value : values) {
      const auto holds = [&](const NumberCondition& each) { return each.numbers.matches(decimal_text(*value)); };
      if ((type_of(*value) & kinds) == 0 || (value->is_string() && !shape.matches(value->get_string()))) continue;
      if (value->is_number() && !std::ranges::all_of(conditions, holds)) continue;
      if (value->is_structured() && (type_of(*value) & described) != 0) {
        schema_.cannot_enforce(*value, "other keywords stand beside a constant array or object");
      }
      if (const std::optional<std::string> text = constant_text(*value, task.notation)) all.push_back({literal(*text)});
    }
    return all;
  }

  Symbol string(const Branch& branch, const Quoting& quoting) {
    TextShape shape = schema_.text_shape(branch);
    try {
      return texts_.add(shape, quoting);
    } catch (const Unenforceable& cause) {
      const Conjunction patterns = branch.each("pattern");
      schema_.cannot_enforce(patterns.empty() ? *branch.each("format").at(0) : *patterns.front(), cause.what());
    }
    shape = {.least = branch.least("minLength"), .most = branch.most("maxLength")};
    return texts_.add(shape, quoting);
  }

  std::vector<NumberCondition> number_conditions(const Branch& branch) {
    std::vector<NumberCondition> conditions;
    for (const json::object* part : branch.parts) {
      for (const bool is_lower : {true, false}) {
        const json::value* bound = part->if_contains(is_lower ? "minimum" : "maximum");
        const json::value* open = part->if_contains(is_lower ? "exclusiveMinimum" : "exclusiveMaximum");
        const auto add = [&](const json::value& limit, bool equal) {
          conditions.push_back({numbers_beside(decimal_text(limit), {!is_lower, equal, is_lower}), &limit});
        };
        // In draft 4, the exclusive one is a boolean that changes the other.
        if (bound != nullptr) add(*bound, open == nullptr || *open != true);
        if (open != nullptr && open->is_number()) add(*open, false);
      }
    }
    for (const json::value* factor : branch.each("multipleOf")) {
      if (factor->to_number<double>() <= 0) schema_.refuse_at(*factor, "it must be above 0");
      try {
        conditions.push_back({multiples_of(decimal_text(*factor)), factor});
      } catch (const Unenforceable& cause) {
        schema_.cannot_enforce(*factor, cause.what());
      }
    }
    return conditions;
  }

  Symbol number(const Branch& branch, bool with_fraction) {
    const std::vector<NumberCondition> conditions = number_conditions(branch);
    if (conditions.empty() && with_fraction) {
      static const TextShape kAny = parse_regex(R"(-?(0|[1-9]\d{0,18})(\.\d{1,18})?([eE][-+]?\d\d?)?)", Match::Whole);
      return texts_.add(kAny, {});
    }
    Automaton numbers = plain_numbers(with_fraction);
    for (const NumberCondition& condition : conditions) {
      try {
        numbers = numbers.intersect(condition.numbers);
      } catch (const Unenforceable& cause) {
        schema_.cannot_enforce(*condition.place, cause.what());
      }
    }
    return texts_.add({std::move(numbers)}, {});
  }

  Symbol space(Notation notation) {
    return notation == Notation::LooseJson ? rules_.one_of({{}, {literal(" ")}})
                                           : literal(notation == Notation::Json ? " " : "");
  }

  // An item or a member, after so many others.
  Sequence following(int count, Sequence element, Notation notation) {
    if (count == 0 || notation == Notation::XmlArguments) return element;
    element.insert(element.begin(), {literal(","), space(notation)});
    return element;
  }

  void report(const Branch& branch, std::initializer_list<std::string_view> keywords) {
    for (const std::string_view keyword : keywords) {
      for (const json::value* value : branch.each(keyword)) {
        const bool asks_nothing = *value == true || *value == json::object();
        if (!asks_nothing || keyword == "contains") schema_.cannot_enforce(*value);
      }
    }
  }

  Sequence array(const Branch& branch, Notation notation) {
    const int least = branch.least("minItems");
    const std::optional<int> most = branch.most("maxItems");
    if (most && least > *most) return {Symbol()};
    report(branch, {"contains", "unevaluatedItems"});
    for (const json::value* unique : branch.each("uniqueItems")) {
      if (*unique != false && most.value_or(2) > 1) schema_.cannot_enforce(*unique);
    }

    // Before draft 2020-12, `items` could be the list, and `additionalItems` was for the rest.
    std::vector<std::pair<const json::array*, const json::value*>> lists;
    int leading = 1;
    for (const json::object* part : branch.parts) {
      const json::value* items = part->if_contains("items");
      const bool is_old = items != nullptr && items->is_array();
      const json::value* list = is_old ? items : part->if_contains("prefixItems");
      lists.emplace_back(list != nullptr ? list->if_array() : nullptr,
                         is_old ? part->if_contains("additionalItems") : items);
      if (list != nullptr) leading = std::max(leading, static_cast<int>(list->get_array().size()));
    }
    const auto item = [&](int index) {
      Conjunction schemas;
      for (const auto& [list, rest] : lists) {
        const json::value* schema = list != nullptr && index < std::ssize(*list) ? &(*list)[index] : rest;
        if (schema != nullptr) schemas.push_back(schema);
      }
      return following(index, {value(schemas, notation)}, notation);
    };

    leading = std::min(leading, most.value_or(leading));
    const Repeat rest{std::max(0, least - leading), most ? std::optional(*most - leading) : std::nullopt};
    Symbol tail = rules_.repeated(rules_.one_of({item(leading)}), rest);
    for (int index = leading - 1; index >= 0; --index) {
      std::vector<Sequence> options = {item(index)};
      options.front().push_back(tail);
      if (index >= least) options.emplace_back();
      tail = rules_.one_of(std::move(options));
    }
    return {literal("["), tail, literal("]")};
  }

  Sequence member(const Symbol& key, const Conjunction& schemas, Notation notation) {
    if (notation == Notation::XmlArguments) return {key, value(schemas, Notation::XmlValue), literal("\n")};
    return {key, space(notation), value(schemas, notation)};
  }

  // One member whose key is not declared, if there may be any.
  std::optional<Symbol> other_member(const Branch& branch, const ObjectShape& shape, Notation notation) {
    const bool in_xml = notation == Notation::XmlArguments;
    const bool is_bare = in_xml || notation == Notation::Gemma;
    const Quoting quoting = in_xml ? Quoting{kXmlParameter, ">"} : is_bare ? Quoting{"", ":"} : kJsonQuoting;
    std::vector<Sequence> options;
    try {
      for (ObjectShape::Others& others : shape.others()) {
        if (is_bare) others.keys.narrow({bare_keys()});
        const Symbol key = rules_.one_of({{texts_.add(others.keys, quoting), literal(in_xml    ? "\n"
                                                                                     : is_bare ? ""
                                                                                               : ":")}});
        options.push_back(member(key, others.schemas, notation));
      }
    } catch (const Unenforceable& cause) {
      for (const char* keyword : {"patternProperties", "propertyNames", "additionalProperties", "required"}) {
        for (const json::value* place : branch.each(keyword)) schema_.cannot_enforce(*place, cause.what());
      }
    }
    return options.empty() ? std::nullopt : std::optional(rules_.one_of(std::move(options)));
  }

  Sequence object(const Branch& branch, Notation notation, bool is_arguments) {
    report(branch, {"dependencies", "dependentRequired", "dependentSchemas", "unevaluatedProperties"});
    const ObjectShape shape(schema_, branch, is_arguments);
    std::vector<std::string_view> keys = shape.declared();
    if (notation == Notation::Gemma) {
      // Its template sorts them, so that is how the model has learnt to write them.
      const auto lower = [](char byte) { return std::tolower(static_cast<unsigned char>(byte)); };
      std::ranges::stable_sort(keys, [&](std::string_view a, std::string_view b) {
        return std::ranges::lexicographical_compare(a, b, {}, lower, lower);
      });
    }
    const int declared = static_cast<int>(keys.size());
    const std::optional<Symbol> other = other_member(branch, shape, notation);
    int least = branch.least("minProperties");
    std::optional<int> most = branch.most("maxProperties");
    if (!other && most >= declared) most.reset();
    if (other && least > declared + 1) {
      schema_.cannot_enforce(*branch.each("minProperties").front(), "a model could repeat a key");
      least = declared + 1;
    }

    // By the number of members so far, as far as that matters: the rest of the object.
    const int counted = std::min(declared, std::max({1, least, most.value_or(0)}));
    std::vector<Symbol> rest(counted + 1);
    for (int count = 0; count <= counted; ++count) rest[count] = closing(other, count, {least, most}, notation);
    int required = static_cast<int>(branch.required().size());
    for (int index = declared - 1; index >= 0; --index) {
      const std::optional<std::string> key = key_text(keys[index], notation);
      const Symbol own =
          rules_.one_of({member(key ? literal(*key) : Symbol(), shape.schemas_of(keys[index]), notation)});
      required -= shape.is_required(keys[index]) ? 1 : 0;
      for (int count = std::min(required, counted); count <= std::min(index, counted); ++count) {
        std::vector<Sequence> options;
        if (count != most) options.push_back(following(count, {own, rest[std::min(count + 1, counted)]}, notation));
        if (!shape.is_required(keys[index])) options.push_back({rest[count]});
        rest[count] = rules_.one_of(std::move(options));
      }
    }
    if (notation == Notation::XmlArguments) return {rest.front()};
    return {literal("{"), rest.front(), literal("}")};
  }

  // What may follow `count` declared members. At most one more is counted on, since two could have the same key.
  Symbol closing(const std::optional<Symbol>& other, int count, const Repeat& members, Notation notation) {
    std::vector<Sequence> options;
    if (members.most && count > *members.most) return {};
    if (count >= members.least) options.emplace_back();
    if (other && count + 1 >= members.least && count != members.most) {
      const Repeat further{0, members.most ? std::optional(*members.most - count - 1) : std::nullopt};
      const Symbol next = rules_.one_of({following(1, {*other}, notation)});
      options.push_back(following(count, {*other, rules_.repeated(next, further)}, notation));
    }
    return rules_.one_of(std::move(options));
  }

  Rules& rules_;
  TextRules& texts_;
  Schema& schema_;
  std::map<std::tuple<std::vector<const json::object*>, Notation, bool>, Symbol> written_;
  std::deque<Task> tasks_;
  SchemaRules result_;
};

}  // namespace

void SchemaRules::require_values(const Rules& rules, const Schema& schema) const {
  if (rules.matches_anything(root)) return;
  const json::value* place = &schema.root();
  for (const auto& [symbol, part] : parts) place = rules.matches_anything(symbol) ? place : part;
  schema.refuse_at(*place, "no value that can be written meets it");
}

SchemaRules add_schema(Rules& rules, TextRules& texts, Schema& schema, Notation notation, bool is_arguments) {
  return SchemaWriter(rules, texts, schema).write(notation, is_arguments);
}

}  // namespace tickwise::grammar
