#pragma once

#include "grammar/rules.h"
#include "grammar/schema.h"
#include "grammar/text_rules.h"

namespace tickwise::grammar {

// How a value is written. None leaves room for padding.
enum class Notation {
  Json,          // One space after each comma and colon, so that as much as possible is forced.
  LooseJson,     // One or none, since models are trained to write their calls in either way.
  Gemma,         // ArgumentSyntax::Gemma.
  XmlArguments,  // ArgumentSyntax::Xml.
  XmlValue,      // One value within that, up to its end marker.
};

// The values of a schema.
struct SchemaRules {
  Symbol root;
  std::vector<std::pair<Symbol, const json::value*>> parts;  // Outer ones first.

  // After Rules::prune(). Refuses a schema that no value meets.
  void require_values(const Rules& rules, const Schema& schema) const;
};

// A tool's arguments are an object.
SchemaRules add_schema(Rules& rules, TextRules& texts, Schema& schema, Notation notation, bool is_arguments);

}  // namespace tickwise::grammar
