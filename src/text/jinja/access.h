#pragma once

#include <cstddef>

#include "text/jinja/value.h"

// Ways into a value. What is not there is undefined; looking into an undefined value is refused.
namespace tickwise::jinja {

// `object.name`: a method before an entry.
Value get_attribute(const Value& object, const Value& name);
// `object[key]`: an entry before a method.
Value get_item(const Value& object, const Value& key);
// `object[start:stop:step]`, with none for a part that is left out.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

std::size_t length(const Value& value);
// What a loop over the value visits, as a value that has items.
Value iterate(const Value& value);
// The pairs of a dict.
List items_of(const Dict& dict);

}  // namespace tickwise::jinja
