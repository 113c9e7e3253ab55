#pragma once

#include <string>
#include <string_view>

#include "text/answer/parameter_types.h"

// Each turns one call's arguments into JSON text as they arrive. `read` moves `input` past what it has read, appends to
// `json`, and returns whether the arguments have ended.
namespace tickwise {

// Reads JSON, or Gemma's notation, from the first brace to its match.
class ObjectReader {
 public:
  explicit ObjectReader(bool is_gemma) : is_gemma_(is_gemma) {}
  bool read(std::string_view& input, std::string& json);

 private:
  enum class Place { Structure, String, Escape, RawString, BareKey };

  // Returns false if it must wait for more input.
  bool read_structure(std::string_view& input, std::string& json);

  bool is_gemma_;
  Place place_ = Place::Structure;
  std::string open_;  // The brackets.
  bool at_key_ = false;
};

// Reads <parameter=...> elements up to </function>. A string is passed on as it comes, any other value at its end.
class XmlReader {
 public:
  explicit XmlReader(const ParameterTypes& types) : types_(&types) {}
  bool read(std::string_view& input, std::string& json);

 private:
  enum class Place { Between, Key, AfterKey, Value };

  void read_value(std::string_view& input, std::string& json);

  const ParameterTypes* types_;
  Place place_ = Place::Between;
  bool is_first_ = true;
  JsonTypes value_types_ = 0;
  std::string held_;  // A key, or a value that is not known to be a string.
};

}  // namespace tickwise
