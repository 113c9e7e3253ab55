#pragma once

#include <set>
#include <string_view>
#include <vector>

#include "grammar/schema.h"

namespace tickwise::grammar {

// The members that an answer's object may have. They are fewer than a schema allows, since a model that may invent keys
// beside the declared ones can go on for ever.
class ObjectShape {
 public:
  // Keys that are not declared, and what their values must meet.
  struct Others {
    TextShape keys;
    Conjunction schemas;
  };

  // Without `properties`, an object takes any keys, unless it is a tool's arguments.
  ObjectShape(Schema& schema, const Branch& branch, bool is_arguments);

  // In the order of `properties`, and then those that only `required` names.
  const std::vector<std::string_view>& declared() const { return declared_; }
  bool is_required(std::string_view key) const { return required_.contains(key); }
  bool may_have(std::string_view key) const;
  Conjunction schemas_of(std::string_view key) const;
  // Throws Unenforceable.
  std::vector<Others> others() const;

 private:
  struct Pattern {
    const json::object* part;
    const TextShape* keys;
    const json::value* schema;
  };

  template <class Matches>
  Conjunction schemas_where(const std::string_view* key, const Matches& matches) const;

  const Branch& branch_;
  std::vector<std::string_view> declared_;
  std::set<std::string_view> required_;
  std::vector<Pattern> patterns_;
  TextShape names_;
  bool takes_any_key_ = false;
};

// Reports each of the branch's rivals that a value written for it might meet.
void check_rivals(Schema& schema, const Branch& branch, bool is_arguments);

}  // namespace tickwise::grammar
