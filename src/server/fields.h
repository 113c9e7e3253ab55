#pragma once

#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "tickwise/request.h"

namespace tickwise::server {

// A request's body, which must be a JSON object in UTF-8.
json::value parse_body(std::string_view body);

// JSON text with the keys in their order, and whole floats still floats.
std::string spell_json(const json::value& value);

using Keywords = std::initializer_list<std::string_view>;
bool is_one_of(std::string_view word, Keywords keywords);

// Typed access to a JSON object of a request. A null field counts as absent, and every refusal names the field.
// It refers to the value, as do the views that it returns.
class Fields {
 public:
  // `path` names the object within the body, such as "messages[2]".
  explicit Fields(const json::value& object, std::string path = {});

  const std::string& path() const { return path_; }
  std::string path_of(std::string_view name) const;

  const json::value* find(std::string_view name) const;
  const json::value& require(std::string_view name) const;

  std::optional<bool> boolean(std::string_view name) const;
  // A whole number beyond the range of int counts as the nearest int.
  std::optional<int> integer(std::string_view name, int least = std::numeric_limits<int>::min(),
                             int most = std::numeric_limits<int>::max()) const;
  std::optional<float> number(std::string_view name) const;
  std::optional<std::string_view> string(std::string_view name) const;
  std::optional<Fields> object(std::string_view name) const;

  // A string that must be one of these.
  std::optional<std::string_view> keyword(std::string_view name, Keywords keywords) const;

  std::string_view required_keyword(std::string_view name, Keywords keywords) const;
  std::string_view required_string(std::string_view name) const;
  Fields required_object(std::string_view name) const;

  // An object, as spell_json() writes it. Empty if it is absent.
  std::string object_text(std::string_view name) const;

  // Calls `visit` with each object of an array. An absent one has none.
  template <class Visit>
  void each(std::string_view name, const Visit& visit) const {
    std::size_t index = 0;
    for (const json::value& item : items(name)) visit(Fields(item, path_of(name, index++)));
  }

 private:
  std::span<const json::value> items(std::string_view name) const;
  std::string path_of(std::string_view name, std::size_t index) const;

  const json::object* object_;
  std::string path_;
};

// Each refuses a value of another type in the name of `field`.
float as_number(const json::value& value, std::string_view field);
std::string_view as_string(const json::value& value, std::string_view field);
const json::array& as_array(const json::value& value, std::string_view field);
const json::object& as_object(const json::value& value, std::string_view field);
std::vector<Token> as_tokens(const json::value& value, std::string_view field);

}  // namespace tickwise::server
