#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "text/jinja/value.h"

namespace tickwise::jinja {

struct Arguments {
  List positional;
  Dict named;
};

class Call;

// A filter, a test, a method or a global function.
struct Builtin {
  std::string_view name;
  std::string_view parameters;  // Their names in order, between spaces. "*" takes any arguments.
  Value (*run)(const Call& call);

  Value operator()(const Value& self, const Arguments& arguments) const;
};

// One call of a builtin. Arguments are read by name, however they were passed.
class Call {
 public:
  Call(const Builtin& builtin, const Value& self, const Arguments& arguments)
      : self(self), arguments(arguments), builtin_(builtin) {}

  const Value* find(std::string_view name) const;
  const Value& required(std::string_view name) const;
  Value get(std::string_view name, const Value& otherwise = Value::none()) const;
  // None counts as not given.
  std::int64_t integer(std::string_view name, std::int64_t otherwise) const;
  bool flag(std::string_view name) const { return get(name).truth(); }
  const String& string(std::string_view name) const { return required(name).as_string(); }

  const Value& self;  // What is filtered or tested, or the object of a method.
  const Arguments& arguments;

 private:
  const Builtin& builtin_;
};

// Each of these returns null for an unknown name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
const Builtin* find_filter(std::string_view name);
const Builtin* find_sequence_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
const Builtin* find_method(const Value& object, std::string_view name);
// A global's `self` is the time of the rendering, in seconds since 1970.
const Builtin* find_global(std::string_view name);

}  // namespace tickwise::jinja
